# shellcheck shell=sh disable=SC2154,SC2034
# What every part of the program uses.
nl='
'
log_file=$root/var/log/muster-bootstrap.log

get() { if [ -f "$state/$1" ]; then cat "$state/$1"; fi; }
has() { [ -e "$state/$1" ]; }
store() { printf %s "$2" >"$state/$1.new" && mv -f "$state/$1.new" "$state/$1"; }
say() { printf 'muster: %s\n' "$*"; }
found() { command -v "$1" >/dev/null 2>&1; }
encode() { base64 | tr -d '\r\n'; }

# Only in a subshell: steps keep the locale of the system.
use_c_locale() { export LC_ALL=C; }

# Calls a function of a part that the pool may not use.
optional() { if defined "$1"; then "$@"; fi; }
defined() { [ "$(command -v "$1")" = "$1" ]; }

# Runs a command as its own process for at most $1 seconds, where the system can limit that.
exec_within() {
  if [ "$1" != 0 ] && found timeout; then exec timeout -k 2 "$@"; fi
  shift
  exec "$@"
}

# Runs a user's script, for at most $2 seconds if given.
run_script() (
  script=$1 limit=${2:-0} first=
  IFS= read -r first <"$script"
  case $first in
    '#!'*) first=${first#??} ;;
    *) first='/bin/sh -e' ;;
  esac
  read -r interpreter argument <<END
$first
END
  shared=$(get shared-fs)
  set -- "HOME=${HOME:-/root}" "MUSTER_NODE_ID=$(get node-id)" "MUSTER_NODE_NAME=$(get node-name)" \
    "MUSTER_ZONE=$(get zone)" "MUSTER_SHARED_FS=${shared:+$root$shared}" "MUSTER_CREDENTIALS=$credentials"
  for file in "$state"/env/*; do
    # The dot keeps trailing line ends.
    pair=$(cat "$file" && echo .)
    set -- "$@" "${pair%.}"
  done
  umask 022
  cd "$root/" || exit
  exec_within "$limit" env "$@" "$interpreter" ${argument:+"$argument"} "$script" </dev/null
)

# Repeats a command for five minutes, unless it exits with 2.
patiently() {
  give_up=$(($(date +%s) + ${MUSTER_RETRY_SECONDS:-300}))
  while :; do
    "$@"
    case $? in 0) return 0 ;; 2) return 1 ;; esac
    [ "$(date +%s)" -lt $give_up ] || return 1
    sleep 3
  done
}

# Gives a path, and the folders that may have been made for it, the SELinux labels that the policy wants there.
restore_labels() {
  [ -z "$root" ] && found restorecon || return 0
  while [ -n "${1%/*}" ]; do set -- "${1%/*}" "$@"; done
  restorecon "$@" || :
}

make_folder() { (umask 022 && mkdir -p "$1/"); }

# Writes the text $2, which may have backslash escapes, to a system file that anyone may read.
write_public() {
  make_folder "$root${1%/*}" && printf '%b\n' "$2" >"$root$1" && chmod 644 "$root$1" && restore_labels "$1"
}
