#!/bin/sh
# Builds a Debian root filesystem that the tests boot, unless it is cached, and prints its path.
# Needs root, mmdebstrap, and a Debian machine on which "apt-get update" has run.
#
#   build-rootfs.sh [--path] IMAGE
#
# IMAGE is one of those below. With --path, nothing is built.
set -eu

only_path=
if [ "${1:-}" = --path ]; then
  only_path=true
  shift
fi

packages=ca-certificates,cloud-init,curl,dbus,iproute2,nftables,systemd-sysv,udev
case ${1:-} in
  debian-12) suite=bookworm packages=$packages,linux-image-cloud-amd64,nfs-common,selinux-policy-default ;;
  # With Slurm 24.11 and Open MPI 5.
  debian-13-hpc) suite=trixie packages=curl,iproute2,munge,openmpi-bin,procps,python3-mpi4py,slurm-client,slurmctld,slurmd ;;
  # With programs that other distributions come with.
  debian-13-mixed) suite=trixie packages=$packages,createrepo-c,dnf,needrestart,rpm ;;
  *)
    echo 'Usage: build-rootfs.sh [--path] debian-12|debian-13-mixed|debian-13-hpc' >&2
    exit 2
    ;;
esac

cache=${MUSTER_TEST_CACHE:-/var/cache/muster-test}
rootfs=$cache/rootfs-$suite-$(printf %s "$packages" | sha256sum | cut -c 1-12)

# The machine's own mirror of Debian, without any third party's sources.
sources() {
  own=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
  # shellcheck disable=SC2016 # apt fills in the field
  apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' "Codename: $own" 'Component: main' 'Identifier: Packages' |
    sed -n "1s|.*|deb & $suite main|p"
}

build() {
  mirror=$(sources)
  if [ -z "$mirror" ]; then
    echo 'apt knows no source of Debian. Run apt-get update, on Debian.' >&2
    exit 1
  fi
  rm -rf --one-file-system "$rootfs.partial"
  # The machine's apt settings may hold its proxy. Its mounts die with the namespace, however the build ends.
  apt-config dump | grep -i '^Acquire::https\{0,1\}::' >"$rootfs.apt.conf" || true
  unshare --mount --pid --fork --kill-child --mount-proc \
    mmdebstrap --mode=root --variant=minbase --include="$packages" --aptopt="$rootfs.apt.conf" \
    --dpkgopt=force-unsafe-io --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/man/*' \
    --dpkgopt='path-exclude=/usr/share/locale/*' "$suite" "$rootfs.partial" "$mirror" >&2
  # Only a finished build gets the name.
  mv "$rootfs.partial" "$rootfs"
}

if [ -z "$only_path" ] && [ ! -d "$rootfs" ]; then
  mkdir -p "$cache"
  exec 9>"$rootfs.lock"
  flock 9
  [ -d "$rootfs" ] || build
fi
echo "$rootfs"
