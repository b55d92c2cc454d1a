# shellcheck shell=sh disable=SC2154
# The installer left the credentials in memory. They touch the disk only across a reboot that a step asked for.
park_credentials() { cp -Rp "$credentials" "$state/parked"; }

obtain_credentials() {
  if has parked; then
    cp -Rp "$state/parked/." "$credentials" || return
    erase "$state/parked"
  elif [ ! -f "$run/fresh" ]; then
    say 'the boot was interrupted, and its credentials are gone'
    return 1
  fi
}
