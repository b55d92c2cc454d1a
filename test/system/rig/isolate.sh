#!/bin/sh
# Runs a command with a network, mounts, processes and control groups of its own. All of them end with it.
# The network is one bridge with no route out, and /run is empty and in memory.
set -eu

case ${RIG_STAGE:-} in
  '') RIG_STAGE=outside exec unshare --mount --cgroup sh "$0" "$@" ;;
  outside)
    mount -t cgroup2 none /sys/fs/cgroup
    group=$(mktemp -d /sys/fs/cgroup/muster-test-XXXXXX)
    # Control groups outlive their processes, so this shell stays to remove them.
    trap 'until find "$group" -depth -type d -delete 2>/dev/null; do sleep 0.2; done' EXIT
    # A shell that a signal ends, as Ctrl-C does, runs no EXIT trap.
    trap 'exit 1' HUP INT TERM
    (
      echo 0 >"$group/cgroup.procs"
      RIG_STAGE=inside exec unshare --cgroup --net --uts --ipc --pid --fork --kill-child --mount-proc sh "$0" "$@"
    )
    ;;
  inside)
    mount -t sysfs none /sys
    mount -t cgroup2 none /sys/fs/cgroup
    mount -t tmpfs -o mode=755 none /run
    ip link set lo up
    ip link add rig type bridge
    ip link set rig up
    # Not exec: as process 1, this shell reaps orphans.
    "$@"
    exit
    ;;
esac
