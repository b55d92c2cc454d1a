# shellcheck shell=sh disable=SC2154,SC2034
# busyCheck and onDrain. Only a clear "no work" is idle: a check that breaks or hangs must not cost anyone a job.
run_busy_check() { run_script "$state/busy-check" 20; }

check_busy() {
  has busy-check || return 0
  capture busy run_busy_check
  if [ "$code" = 1 ]; then members="$members,\"busy\":false"; else members="$members,\"busy\":true"; fi
  # A check that stays broken in the same way is reported once.
  case $code in 0 | 1 | "${last_busy_code:-}") ;; *) note_hook_failure busyCheck ;; esac
  last_busy_code=$code
}

wait_idle() {
  while has busy-check; do
    run_busy_check >/dev/null 2>&1
    [ $? != 1 ] || return 0
    sleep 2
  done
}

run_on_drain() {
  # The second place is for a /var that is mounted noexec.
  for MUSTER_WAIT_IDLE in "$state/wait-idle" "$root/etc/muster-wait-idle"; do
    # shellcheck disable=SC2016 # The script fills it in.
    write_public "${MUSTER_WAIT_IDLE#"$root"}" '#!/bin/sh\nexec sh "$MUSTER_ROOT/var/lib/muster-node/node.sh" wait-idle'
    chmod 755 "$MUSTER_WAIT_IDLE"
    [ ! -x "$MUSTER_WAIT_IDLE" ] || break
  done
  export MUSTER_WAIT_IDLE
  run_script "$state/on-drain"
}

start_on_drain() {
  : >"$run/draining"
  (
    capture drain run_on_drain
    if [ "$code" = 0 ]; then log_outcome onDrain; else note_hook_failure onDrain; fi
    store drain-done "$drain"
    rm -f "$run/draining"
    kill -USR1 $$
  ) 9>&- &
}
