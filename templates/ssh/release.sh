# shellcheck shell=sh disable=SC2154
# Gives a Linux host back. It can be run again at any point, and only its last line calls the host clean.

give_up() {
  mark stuck "$1"
  exit 1
}

# Those that run the node's program.
node_units() { grep -ls -F "$state/node.sh" /etc/systemd/system/muster-*.service | sed 's|.*/||'; }

# Without systemd, they are known by what the installer was started with.
end_processes() {
  wanted="MUSTER_INSTANCE_ID=$(cut -d' ' -f1 "$claim/record")"
  while left=$(grep -lszxF "$wanted" /proc/[0-9]*/environ | cut -d/ -f3) && [ -n "$left" ]; do
    # shellcheck disable=SC2086 # It is a list of numbers.
    kill -KILL $left
    sleep 0.1
  done
}

# What finished steps left running stays until the teardown steps have had their turn.
stop_node() {
  if has_systemd; then
    for unit in $(node_units); do
      systemctl -q disable "$unit" || return
      if [ "$unit" != muster-boot.service ] || ! has ready; then systemctl stop "$unit" || return; fi
    done
  elif ! has ready; then
    end_processes
  fi
  rm -rf "$credentials"* "$state/parked" "$state/token"
}

run_teardown() {
  for step in "$claim"/steps/????; do
    if [ ! -f "$step" ] || [ -f "$step.done" ]; then continue; fi
    run_script "$step" >"$claim/output" 2>&1 9>&- ||
      give_up "the teardown step $(cat "$step.name") failed with exit code $? (delete $step to skip it)"
    cat "$claim/output" >>"$log_file"
    : >"$claim/output"
    rm -f "$claim/stuck"
    if [ -f "$step.reboot" ]; then
      has_systemd || give_up "the teardown step $(cat "$step.name") needs systemd to reboot"
      mark rebooting "$(boot_id)"
    fi
    mark "steps/${step##*/}.done"
    if [ -f "$step.reboot" ]; then
      sync
      systemctl reboot
      exit
    fi
  done
}

remove_units() {
  end_processes
  has_systemd || return 0
  for unit in $(node_units); do
    systemctl stop "$unit" || return
    systemctl reset-failed "$unit"
    rm -f "/etc/systemd/system/$unit"
  done
}

# The host may have had a mount of its own at $point. An empty note of one means that nothing was mounted over it.
is_covered_by_share() {
  mountpoint -q "$point" || return
  [ -e "$note.mounted" ] || return 0
  [ -s "$note.mounted" ] && [ "$(findmnt -rno SOURCE -M "$point" | tail -n 1)" != "$(cat "$note.mounted")" ]
}

# Inner folders first.
remove_mounts() {
  for note in $(find "$claim/mounts" -name '????' | sort -r); do
    point=$(cat "$note")
    if is_covered_by_share; then umount "$point" || return; fi
    if [ -f /etc/fstab ]; then
      cp -p /etc/fstab /etc/fstab.muster &&
        awk -v at="$point" '$1 ~ /^#/ || ($2 != at && $2 != at "/")' /etc/fstab >/etc/fstab.muster &&
        cat "$note.former" >>/etc/fstab.muster && mv -f /etc/fstab.muster /etc/fstab || return
      restore_labels /etc/fstab
    fi
    # A reboot since then has left the host's own unmounted.
    if [ -s "$note.mounted" ] && [ -s "$note.former" ] && ! mountpoint -q "$point"; then mount "$point" || return; fi
    [ -e "$note.existed" ] || rmdir "$point"
  done
  if has_systemd; then systemctl daemon-reload; fi
}

restore_files() {
  for note in "$claim"/files/????; do
    [ -f "$note" ] || continue
    rm -f "$(cat "$note")" || return
    if [ -e "$note.former" ] || [ -h "$note.former" ]; then cp -Pp "$note.former" "$(cat "$note")" || return; fi
  done
}

remove_ca() (
  has ca.pem || exit 0
  umask 022
  rm -f /etc/pki/ca-trust/source/anchors/muster.crt /etc/pki/trust/anchors/muster-[0-9]*.crt \
    /usr/local/share/ca-certificates/muster-[0-9]*.crt || exit
  if [ -d /etc/pki/ca-trust/source/anchors ]; then
    update-ca-trust extract
  elif found update-ca-certificates; then
    update-ca-certificates --fresh || exit
    # With no certificate left, Debian's leaves the old bundle in place.
    [ -n "$(find /etc/ssl/certs/ -name '*.pem')" ] || : >/etc/ssl/certs/ca-certificates.crt
  fi
)

restore_name() {
  has set-hostname || return 0
  hostname "$(cat "$claim/name")" || return
  rm -f /etc/cloud/cloud.cfg.d/99-muster.cfg
  if marked hostname; then cp -p "$claim/hostname" /etc/hostname; else rm -f /etc/hostname; fi
}

remove_state() {
  if [ -f "$log_file" ]; then mv -f "$log_file" "$home/last-node.log"; fi
  rm -rf "$state" "$run" /etc/apt/apt.conf.d/90muster /etc/needrestart/conf.d/muster.conf /etc/muster-wait-idle
  rmdir /etc/needrestart/conf.d /etc/needrestart 2>/dev/null || :
}

attempt() { "$1" >"$claim/output" 2>&1 || give_up "$1 failed: $(tail -n 1 "$claim/output")"; }

cd / && exec 9>"$claim/release.lock" && flock -w 1 9 || exit
if marked released || of_this_boot rebooting; then exit 0; fi
mkdir -p "$claim/mounts"
if ! marked torn-down; then
  attempt stop_node
  if has ready; then rm -f "$home/suspect"; elif has failed || marked broken; then : >"$home/suspect"; fi
  if has installed; then run_teardown; fi
  mark torn-down
fi
for part in remove_units remove_mounts restore_files remove_ca restore_name remove_state; do attempt $part; done
sync
rm -f "$claim/stuck"
mark released
