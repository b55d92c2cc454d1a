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
  } >"$fstab.muster" && mv -f "$fstab.muster" "$fstab" && restore_labels /etc/fstab
}

# The column $1 of the uppermost mount at $destination, among those that further arguments select.
top_mount() { findmnt -rnM "$destination" -o "$@" | tail -n 1; }

# The kernel may know a share by another name than fstab does, so that name is noted when the share is mounted.
note_share() { echo "$destination $(top_mount SOURCE)" >>"$state/shares"; }

# Being a mount point is not enough: the image may have a volume of its own there.
share_is_mounted() {
  top_id=$(top_mount ID)
  [ -n "$top_id" ] || return
  [ "$top_id" = "$(top_mount ID -S "$uri")" ] || get shares | grep -qxF "$destination $(top_mount SOURCE)" && return
  # The last try has succeeded if there is a new mount, which a helper's daemon may make a little later.
  [ "$code" = 0 ] && [ "$top_id" != "$former_id" ] && note_share
}

# Exits with 2 where waiting can't help.
try_mount() {
  share_is_mounted && return
  former_id=$top_id
  capture mount exec_within 60 env LC_ALL=C mount "$destination"
  share_is_mounted && return
  printf '%s\n' "${output:-mount gave no answer}"
  case $output in
    *'unknown filesystem type'* | *'helper program'*)
      echo "Check the options, and that the image has the client package for $type."
      return 2
      ;;
    *'incorrect mount option'* | *'Protocol not supported'*) return 2 ;;
  esac
  return 1
}

mount_share() {
  code=
  patiently try_mount </dev/null && return
  echo "Can't mount $uri at $destination."
  return 1
}

mount_filesystems() {
  has fstab || store fstab "$(cat "$root/etc/fstab" 2>/dev/null)$nl"
  get mounts | while read -r uri destination type rest; do
    [ -n "$uri" ] || continue
    entry="$uri $destination $type $rest"
    # The image's own fstab may have mounted this very share.
    if [ "$(findmnt -rnM "$destination" -o SOURCE -F "$state/fstab" 2>/dev/null)" = "$uri" ]; then note_share; fi
    write_fstab && make_folder "$root$destination" || exit
    [ -z "$root" ] || continue
    restore_labels "$destination"
    package=$(get "client-$type")
    if [ -n "$package" ] && ! found "mount.$type"; then
      if found apt-get; then package=${package%% *}; elif found dnf; then package=${package##* }; fi
      echo "Can't mount $uri: mount.$type is missing. Add $package to bootstrap.packages, or to the image."
      exit 1
    fi
    if has_systemd; then systemctl daemon-reload; fi
    mount_share || exit
  done
}

# On later boots. systemd tries only once, and what is written to a bare mount point is lost with the node.
remount_filesystems() {
  [ -z "$root" ] || return 0
  get mounts | while read -r uri destination type rest; do
    [ -n "$uri" ] || continue
    capture remount mount_share
    [ "$code" != 0 ] || continue
    say "$output"
    optional note_hook_failure remount
  done
}
