# shellcheck shell=sh
# Without a folder of its own, this script would configure the machine that it runs on.
: "${MUSTER_ROOT:?is not set: only Muster starts local nodes}"
