// The traits of other distributions' images, made on Debian 13.
import type { Image } from './disk.js';

const service = (lines: string, wantedBy = 'multi-user.target') => `${lines}\n[Install]\nWantedBy=${wantedBy}\n`;

/** Like a FUSE client, it leaves a daemon that holds its output, and the kernel knows its mount by another name. */
const LINGERING_HELPER = `#!/bin/sh
mount -t tmpfs lingering-daemon "$2" || exit
setsid sleep infinity &
`;

/** Takes the lock $1 as apt does, until /run/unlock appears. */
const HOLD_LOCK = `#!/usr/bin/python3
import fcntl, os, sys, time
lock = open(sys.argv[1], "w")
fcntl.lockf(lock, fcntl.LOCK_EX)
os.system("systemd-notify --ready")
while not os.path.exists("/run/unlock"):
    time.sleep(0.1)
os.remove("/run/unlock")
`;

const APT_REPOSITORY = `
  mkdir -p /srv/apt /srv/lingerfs/usr/sbin && cp /srv/helper /srv/lingerfs/usr/sbin/mount.lingerfs && cd /srv
  for name in lingerfs worker; do
    mkdir -p $name/DEBIAN
    printf 'Package: %s\\nVersion: 1\\nArchitecture: all\\nMaintainer: nobody\\nDescription: test\\n' $name >$name/DEBIAN/control
    dpkg-deb --build $name apt/$name.deb
    cat $name/DEBIAN/control >>apt/Packages
    printf 'Filename: ./%s.deb\\nSize: %s\\nSHA256: %.64s\\n\\n' $name $(wc -c <apt/$name.deb) "$(sha256sum <apt/$name.deb)" >>apt/Packages
  done
  rm -f /etc/apt/sources.list.d/*
  echo 'deb [trusted=yes] file:/srv/apt ./' >/etc/apt/sources.list`;

/**
 * As after a CIS benchmark: noexec, a umask of 077 and separate volumes. As Ubuntu: needrestart restarts services
 * unasked, and an upgrade holds dpkg's lock at first boot. As Amazon Linux: no packet filter, bash as sh, and
 * Instance Connect.
 */
export const HARDENED: Image = {
  base: 'debian-13-mixed',
  noexec: ['/var', '/var/log', '/var/tmp', '/tmp'],
  files: {
    'etc/fstab': 'home-volume /home tmpfs nodev 0 0\n',
    'etc/systemd/system/service.d/umask.conf': '[Service]\nUMask=0077\n',
    'etc/systemd/system/noexec-run.service': service(
      `[Unit]\nDefaultDependencies=no\nBefore=sysinit.target
      [Service]\nType=oneshot\nExecStart=mount -o remount,bind,noexec /run`,
      'sysinit.target',
    ),
    'etc/systemd/system/first-upgrade.service': service(
      `[Unit]\nBefore=cloud-final.service\nConditionPathExists=!/var/lib/muster-node
      [Service]\nType=notify\nNotifyAccess=all\nExecStart=/usr/local/bin/hold-lock /var/lib/dpkg/lock-frontend`,
    ),
    'etc/systemd/system/bystander.service': service('[Service]\nExecStart=sleep infinity'),
    'etc/needrestart/conf.d/unasked.conf': "$nrconf{restart} = 'a';\n",
    'usr/local/bin/hold-lock': HOLD_LOCK,
    'srv/helper': LINGERING_HELPER,
  },
  prepare: `${APT_REPOSITORY}
    rm /usr/sbin/nft
    ln -sf bash /bin/sh
    useradd --system ec2-instance-connect
    systemctl enable noexec-run first-upgrade bystander`,
};

const RPM = `Name: worker
Version: 1
Release: 1
Summary: test
License: none
BuildArch: noarch
%description
%install
mkdir -p %{buildroot}/opt && echo from-rpm >%{buildroot}/opt/worker
%files
/opt/worker
`;

/** Stands for the script that Google's DHCP and network hooks call, with the cloud's name in this variable. */
const GOOGLE_SET_HOSTNAME = `#!/bin/bash
hostname "\${new_host_name%%.*}"
hostnamectl set-hostname "\${new_host_name%%.*}"
`;

/** As Rocky on Google's cloud: dnf in place of apt, bash as sh, and no cloud-init. */
export const WITH_DNF: Image = {
  base: 'debian-13-mixed',
  cloudInit: false,
  files: {
    'srv/worker.spec': RPM,
    'etc/yum.repos.d/test.repo': '[test]\nname=test\nbaseurl=file:///srv/rpm\ngpgcheck=0\n',
    'etc/dnf/vars/releasever': '9\n',
    'usr/bin/google_set_hostname': GOOGLE_SET_HOSTNAME,
  },
  prepare: `rm /usr/bin/apt-get
    ln -sf bash /bin/sh
    rpmbuild --quiet --define '_rpmdir /srv/rpm' -bb /srv/worker.spec
    createrepo_c --quiet /srv/rpm`,
};
