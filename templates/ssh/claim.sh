# shellcheck shell=sh disable=SC2034
# The claim says whose node this host is. It is on the host so that it holds across crashes, replicas and clusters.
home=/var/lib/muster-host
claim=$home/claim

marked() { [ -e "$claim/$1" ]; }
boot_id() { cat /proc/sys/kernel/random/boot_id; }

# A power cut leaves the old value or the new one.
mark() { printf '%s\n' "${2:-}" >"$claim/$1.new" && sync "$claim/$1.new" && mv -f "$claim/$1.new" "$claim/$1" && sync "$claim"; }

# Whether the mark $1 was made during this boot.
of_this_boot() { marked "$1" && [ "$(cat "$claim/$1")" = "$(boot_id)" ]; }
