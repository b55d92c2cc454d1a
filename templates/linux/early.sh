# shellcheck shell=sh disable=SC2154
# What runs before the guard and the mounts finds the folder of credentials empty.
without_credentials() {
  mv "$credentials" "$credentials.withheld" && mkdir "$credentials" || return
  "$@"
  early_code=$?
  rm -rf "$credentials" && mv "$credentials.withheld" "$credentials" && return $early_code
}

run_early_step() { without_credentials run_step "$1"; }
