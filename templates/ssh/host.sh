# shellcheck shell=sh disable=SC2154
# What Muster asks of a Linux host. Each request ends by printing the host's state.

tell() { printf 'muster-host %s %s\n' "$1" "$2"; }

# The caller takes this as it takes a lost connection.
leave_if_stopping() {
  if has_systemd && [ "$(systemctl is-system-running)" = stopping ]; then
    tell phase away
    exit 0
  fi
}

# A reservation that was never used lapses after five minutes.
is_claimed() { marked record && { marked configured || [ -z "$(find "$claim/record" -mmin +5)" ]; }; }
is_held_by() { is_claimed && [ "$(cut -d' ' -f1 "$claim/record")" = "$1" ]; }

# The phase, and any detail after a space.
phase() {
  if ! is_claimed; then
    if [ -e "$state" ]; then echo "unfit it has a node that no claim accounts for, in $state"; else echo free; fi
  elif ! marked configured; then
    echo reserved
  elif marked stuck; then
    echo "stuck $(cat "$claim/stuck")"
  elif marked releasing; then
    echo going
  elif marked broken; then
    echo "failed $(cat "$claim/broken")"
  elif ! marked started; then
    echo configuring
  elif [ -f "$state/failed" ] && { [ ! -f "$state/url" ] || [ ! -f "$state/node-id" ]; }; then
    # A node that has joined reports its failure itself, and says more.
    echo "failed the boot failed at $(cut -d'"' -f4 "$state/failed")"
  elif ! has_systemd && ! of_this_boot started; then
    echo stopped
  elif [ -d "$state" ] && [ ! -f "$state/ready" ]; then
    echo starting
  else
    echo running
  fi
}

report() {
  leave_if_stopping
  if is_claimed; then tell record "$(cat "$claim/record")"; fi
  if [ -e "$home/suspect" ]; then tell suspect true; fi
  tell cpu "$(nproc)"
  tell memory "$(awk '/^MemTotal:/ { print int($2 / 1024) }' /proc/meminfo)"
  tell phase "$(phase)"
}

take_lock() {
  leave_if_stopping
  mkdir -p "$home" && exec 8>"$home/lock" && flock -w 20 8 || exit
}

# It takes the lock only to read a state that is whole.
request_status() { [ ! -f "$home/lock" ] || { exec 8<"$home/lock" && flock -s -w 20 8; } || exit; }

# $2 is the record.
request_reserve() {
  take_lock
  [ "$(phase)" = free ] || return 0
  rm -rf "$claim" && mkdir "$claim" && mark record "$2" || exit
}

# $2 is the user data. printf is built in, so it shows in no command line.
request_configure() {
  take_lock
  if ! is_held_by "$1" || marked started || marked releasing; then return; fi
  if ! marked configured; then
    if [ -f /etc/hostname ]; then cp -p /etc/hostname "$claim/hostname"; fi
    mark name "$(uname -n)" && mark configured || exit
  fi
  printf %s "$2" | MUSTER_CLAIM=$claim MUSTER_INSTANCE_ID=$1 setsid sh >>"$claim/output" 2>&1 8>&- &
  installer=$!
  # Without systemd, the installer goes on as the boot.
  has_systemd || while kill -0 $installer 2>/dev/null && [ ! -f "$state/installed" ]; do sleep 0.1; done
  if { has_systemd || [ ! -f "$state/installed" ]; } && ! wait $installer; then
    leave_if_stopping
    mark broken "the bootstrap could not be installed: $(tail -n 1 "$claim/output")"
  fi
  mark started "$(boot_id)"
}

# $2 is the script that gives the host back. It is started again for as long as it has not finished.
request_release() {
  take_lock
  is_held_by "$1" || return 0
  if marked released || ! marked configured; then
    rm -f "$claim/record" && rm -rf "$claim" && sync "$home"
    return
  fi
  if of_this_boot rebooting || ! flock -n "$claim/release.lock" true; then return; fi
  mark releasing && mark release.sh "$2" || exit
  if has_systemd; then
    systemd-run -q --collect --unit muster-release sh "$claim/release.sh" 2>/dev/null
  else
    setsid sh "$claim/release.sh" >/dev/null 2>&1 8>&- &
  fi
}

request_console() {
  is_held_by "$1" || return 0
  tell console "$({
    cat /var/log/muster-bootstrap.log "$claim/output" 2>/dev/null
    echo "muster: the host's phase is $(phase)"
  } | tail -c 65536 | base64 | tr -d '\n')"
}
