# shellcheck shell=sh disable=SC2154,SC2034
# The agent. Only its main loop reports, so reports arrive in order; helpers wake it with USR1.

start_agent() {
  if has_systemd; then
    systemctl -q enable muster-agent && systemctl start --no-block muster-agent
  elif [ -n "$root" ]; then
    exec sh "$state/node.sh" agent
  else
    nohup sh "$state/node.sh" agent >>"$log_file" 2>&1 &
  fi
}

# Only a clear "no work" is idle: a check that breaks or hangs must not cost anyone a job.
is_idle() {
  has busy-check || return 0
  run_script "$state/busy-check" 20 >/dev/null 2>&1
  [ $? = 1 ]
}

wait_idle() { until is_idle; do sleep 2; done; }

# Runs onDrain in the background, once for each drain and one at a time.
begin_drain() {
  # In this order, since a hook that is ending records its drain before it clears its mark.
  if [ "$drain" = 0 ] || [ -e "$run/draining" ] || [ "$drain" = "$(get drain-done)" ]; then return; fi
  say draining
  if ! has on-drain; then
    store drain-done "$drain"
    return
  fi
  : >"$run/draining"
  (
    export MUSTER_WAIT_IDLE="$state/wait-idle"
    run_script "$state/on-drain" >>"$log_file" 2>&1
    say "onDrain ended with exit code $?"
    store drain-done "$drain"
    rm -f "$run/draining"
    kill -USR1 $$
  ) 9>&- &
}

report_health() {
  members=",\"drainSeen\":$drain"
  # Read before the check, so that an idle report with drainDone was made after onDrain.
  if has drain-done; then members="$members,\"drainDone\":$(get drain-done)"; fi
  if [ -e "$run/preempted" ]; then members="$members,\"preempted\":true"; fi
  if has busy-check; then
    if is_idle; then members="$members,\"busy\":false"; else members="$members,\"busy\":true"; fi
  fi
  optional check_guard
  heartbeat ready "$members"
}

agent() {
  only_one agent
  has ready || exit 0
  trap 'woken=true' USR1
  rm -f "$run/draining"
  printf '#!/bin/sh\nexec sh "%s" wait-idle\n' "\${0%/*}/node.sh" >"$state/wait-idle"
  chmod 700 "$state/wait-idle"
  optional start_spot_watch
  drain=0 last_status=200
  while :; do
    woken=
    if report_health; then
      delay_ms=
      told=$(reply_field drain)
      case $told in '' | *[!0-9]*) told=$drain ;; esac
      if [ "$told" != "$drain" ]; then drain=$told woken=true; fi
      begin_drain
      [ -n "$woken" ] || nap "$interval_ms"
    else
      [ "$status" = "$last_status" ] || say "heartbeat failed: $(call_problem)"
      # 401 means that the node is not wanted. A restored ledger may think again.
      if [ "$status" = 401 ]; then nap $((interval_ms * 4)); else back_off "$interval_ms"; fi
    fi 9>&-
    last_status=$status
  done
}
