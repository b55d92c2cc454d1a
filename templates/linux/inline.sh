# shellcheck shell=sh disable=SC2154
# The installer left the credentials in memory. They touch the disk only across a reboot that a step asked for.
park_credentials() { cp -Rp "$credentials" "$state/parked"; }

# Overwrites before it deletes, where the system can.
erase_parked() {
  for file in "$state"/parked/*; do [ ! -f "$file" ] || [ -h "$file" ] || shred "$file" 2>/dev/null; done
  rm -rf "$state/parked"
}

obtain_credentials() {
  if has parked; then
    cp -Rp "$state/parked/." "$credentials" || return
    erase_parked
  elif [ ! -f "$run/fresh" ]; then
    say 'the boot was interrupted, and its credentials are gone'
    return 1
  fi
}
