# shellcheck shell=sh disable=SC2154
reboot_node() {
  if [ -n "$root" ]; then
    say 'a node in a folder goes on without a reboot'
    return
  fi
  has_systemd || fail_boot '"reboot"' 1 'A step that reboots needs systemd, to resume afterwards.'
  optional park_credentials
  say rebooting
  : >"$run/rebooting"
  flush_state
  systemctl reboot
  code=$?
  # The shutdown may end systemctl itself.
  [ $code = 0 ] || [ $code -gt 128 ] || fail_boot '"reboot"' $code 'systemctl refused to reboot.'
  exit 0
}
