#!/bin/sh
# Builds the Debian root filesystem that the boot tests start, unless it is cached, and prints its path.
# Needs root, mmdebstrap, and a Debian machine on which "apt-get update" has run.
#
#   build-rootfs.sh           build if need be
#   build-rootfs.sh --path    only print where it is, or would be
set -eu

cache=${MUSTER_TEST_CACHE:-/var/cache/muster-test}
packages=ca-certificates,cloud-init,curl,dbus,iproute2,linux-image-cloud-amd64,nfs-common,nftables,systemd-sysv,udev
suite=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
rootfs=$cache/rootfs-$suite-$(printf %s "$packages" | sha256sum | cut -c 1-12)

# The machine's own mirror of Debian, without any third party's sources.
sources() {
  # shellcheck disable=SC2016 # apt fills in the field
  apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' "Codename: $suite" 'Component: main' 'Identifier: Packages' |
    sed -n "1s|.*|deb & $suite main|p"
}

build() {
  mirror=$(sources)
  if [ -z "$mirror" ]; then
    echo "apt knows no source of Debian $suite. Run apt-get update, on Debian." >&2
    exit 1
  fi
  rm -rf --one-file-system "$rootfs.partial"
  # The machine's apt settings may hold its proxy. Its mounts die with the namespace, however the build ends.
  apt-config dump | grep -i '^Acquire::https\{0,1\}::' >"$cache/apt.conf" || true
  unshare --mount --pid --fork --kill-child --mount-proc \
    mmdebstrap --mode=root --variant=minbase --include="$packages" --aptopt="$cache/apt.conf" \
    --dpkgopt=force-unsafe-io --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/man/*' \
    --dpkgopt='path-exclude=/usr/share/locale/*' "$suite" "$rootfs.partial" "$mirror" >&2
  # Only a finished build gets the name.
  mv "$rootfs.partial" "$rootfs"
}

if [ "${1:-}" != --path ] && [ ! -d "$rootfs" ]; then
  mkdir -p "$cache"
  exec 9>"$cache/lock"
  flock 9
  [ -d "$rootfs" ] || build
fi
echo "$rootfs"
