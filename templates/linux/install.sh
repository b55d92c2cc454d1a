# shellcheck shell=sh disable=SC2154
# The user data itself. It stores settings as files with `put`, writes the program, and hands over to it.
set -e

# printf is built in, so no value shows in a command line.
put() { printf %s "$2" >"./$1"; }
put64() { printf %s "$2" | base64 -d >"./$1"; }

# $1 names the launch or node. Some clouds run user data on every boot, and a host may be configured anew.
begin_install() {
  installing=$1
  rm -f "$root/run/muster-install.sh"
  if [ -f "$state/installed" ] && [ "$(cat "$state/installed")" = "$installing" ]; then
    exec sh "$state/node.sh" start
  fi
  if has_systemd; then
    systemctl disable --now muster-agent 2>/dev/null || :
    systemctl stop muster-boot 2>/dev/null || :
  fi
  rm -rf "$state" "$run"
  (umask 022 && mkdir -p "$root/var/lib" "$root/var/log" "$root/run" "$root/etc")
  mkdir -p "$state/early" "$state/steps" "$state/env" "$state/files" "$credentials"
  cd "$state"
  if [ -n "${MUSTER_INSTANCE_ID:-}" ]; then put instance-id "$MUSTER_INSTANCE_ID"; fi
}

finish_install() {
  cd "$state"
  : >"$run/fresh"
  put installed "$installing"
  exec sh "$state/node.sh" start
}
