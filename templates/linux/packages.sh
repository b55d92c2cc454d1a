# shellcheck shell=sh disable=SC2154
# Both exit with 2 where the repositories answer and can't provide a package. A lock or an outage is waited out.
try_apt() {
  package_locks_free || return 1
  if apt-get -q -o APT::Update::Error-Mode=any update; then apt-get -qqs install "$@" >/dev/null || return 2; fi
  DEBIAN_FRONTEND=noninteractive apt-get -qy -o Dpkg::Options::=--force-confold install "$@" || return 1
}

try_dnf() {
  dnf -y install "$@" && return
  LC_ALL=C dnf --assumeno install "$@" 2>&1 | grep -q 'Unable to find a match' && return 2
  return 1
}

install_listed() {
  [ -z "$root" ] || return 0
  umask 022
  if found apt-get; then
    set -- try_apt
  elif found dnf; then
    set -- try_dnf
  else
    echo 'bootstrap.packages needs apt or dnf. Install the packages in an early step instead.'
    return 1
  fi
  # shellcheck disable=SC2046 # It is a list of names.
  patiently "$1" $(get packages) </dev/null
}

install_packages() { without_credentials install_listed; }
