# shellcheck shell=sh disable=SC2154
start_spot_watch() {
  defined spot_notice || return 0
  (
    until spot_notice; do
      sleep 3
      kill -0 $$ || exit
    done
    say 'the cloud is taking this node back'
    : >"$run/preempted"
    kill -USR1 $$
  ) 9>&- &
}
