# shellcheck shell=sh disable=SC2154
# Makes $entry the only line for $destination.
write_fstab() {
  fstab=$root/etc/fstab
  [ -f "$fstab" ] || (umask 022 && : >"$fstab") || return
  cp -p "$fstab" "$fstab.muster" || return
  {
    while IFS= read -r line || [ -n "$line" ]; do
      printf '%s\n' "$line" | {
        read -r device point _
        case $device in \#*) point= ;; esac
        [ "${point%/}" = "${destination%/}" ] || printf '%s\n' "$line"
      }
    done <"$fstab"
    printf '%s\n' "$entry"
  } >"$fstab.muster" && mv -f "$fstab.muster" "$fstab"
}

# Exits with 2 where waiting can't help.
try_mount() {
  mountpoint -q "$destination" && return
  said=$(use_c_locale && exec_within 60 mount "$destination" 2>&1 9>&-)
  mountpoint -q "$destination" && return
  printf '%s\n' "${said:-mount gave no answer}"
  case $said in
    *'unknown filesystem type'* | *'helper program'*)
      echo "Check the options, and that the image has the client package for $type."
      return 2
      ;;
    *'incorrect mount option'* | *'Protocol not supported'*) return 2 ;;
  esac
  return 1
}

client_package() {
  case $type in
    nfs | nfs4) echo 'nfs-common or nfs-utils' ;;
    cifs | smb3) echo cifs-utils ;;
    efs) echo amazon-efs-utils ;;
    lustre) echo lustre-client ;;
    glusterfs) echo glusterfs-client ;;
  esac
}

mount_filesystems() {
  while read -r uri destination type rest <&3; do
    [ -n "$uri" ] || continue
    entry="$uri $destination $type $rest"
    write_fstab && (umask 022 && mkdir -p "$root$destination") || return
    [ -z "$root" ] || continue
    package=$(client_package)
    if [ -n "$package" ] && ! found "mount.$type"; then
      echo "Can't mount $uri: mount.$type is missing. Install $package in the image."
      return 1
    fi
    if has_systemd; then systemctl daemon-reload; fi
    if ! patiently try_mount 3<&-; then
      echo "Can't mount $uri at $destination."
      return 1
    fi
  done 3<"$state/mounts"
}

# On later boots. systemd tries only once, and what is written to a bare mount point is lost with the node.
remount_filesystems() {
  [ -z "$root" ] || return 0
  while read -r uri destination type rest <&3; do
    [ -z "$uri" ] || patiently try_mount 3<&- || say "can't mount $uri at $destination"
  done 3<"$state/mounts"
}
