# shellcheck shell=sh disable=SC2034
# Shared by the installer and the program. With MUSTER_ROOT, the node lives in that folder and skips what needs root.
umask 077
PATH=$PATH:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
root=${MUSTER_ROOT:-}
state=$root/var/lib/muster-node
run=$root/run/muster-node
credentials=$run/credentials

has_systemd() { [ -z "$root" ] && [ -d /run/systemd/system ]; }
