import { spawnSync } from 'node:child_process';
import { mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { beforeAll, expect, it, onTestFinished } from 'vitest';
import { parse } from 'yaml';
import { clientPackageOf } from '../../src/bootstrap/fstab.js';
import { shellQuote } from '../../src/bootstrap/shell.js';
import { template } from '../../src/bootstrap/templates.js';
import { requirePrograms, requireRoot } from '../support/programs.js';

beforeAll(() => {
  requireRoot('to make namespaces');
  requirePrograms('unshare', 'nsenter', 'setpriv', 'ip', 'nft', 'iptables', 'ip6tables');
});

/** Runs `script` with the parts that need root, in namespaces that have no route out and end with it. */
function runParts(script: string) {
  const dir = mkdtempSync(join(tmpdir(), 'muster-parts-'));
  onTestFinished(() => rmSync(dir, { recursive: true, force: true }));
  const parts = ['common', 'output', 'metadata', 'guard', 'mounts'].map((name) => template(`linux/${name}.sh`));
  const program = [
    'root= state=$PWD run=$PWD',
    'has_systemd() { false; }',
    'mount -t sysfs none /sys',
    ...parts,
    script,
  ].join('\n');
  const namespaces = ['--net', '--mount', '--pid', '--fork', '--kill-child', '--mount-proc'];
  const { stdout, stderr } = spawnSync('unshare', [...namespaces, 'sh', '-c', program], {
    cwd: dir,
    env: { PATH: `${process.env.PATH}:/usr/sbin:/sbin`, NODE: process.execPath },
    encoding: 'utf8',
    timeout: 120_000,
  });
  expect(stderr).toBe('');
  return { dir, lines: stdout.trim().split('\n') };
}

/** A mock metadata server and a container, each one hop away. */
const NETWORK = `
  echo 1 >/proc/sys/net/ipv4/ip_forward
  neighbour() {
    touch net$1 && unshare --net=net$1 true
    ip link add name near$1 type veth peer name far netns "$PWD/net$1"
    ip addr add 10.78.$1.1/24 dev near$1 && ip link set near$1 up
    nsenter --net=net$1 sh -c "ip addr add 10.78.$1.2/24 dev far; ip link set far up; ip route add default via 10.78.$1.1"
  }
  neighbour 1 && neighbour 2
  nsenter --net=net1 "$NODE" -e 'for (const port of [8099, 53]) require("http").createServer((q, r) => r.end()).listen(port)' &
  until curl -s 10.78.1.2:53; do sleep 0.1; done
  echo '10.78.1.2 8099' >guard-targets
  printf 10.78.1.2:8099 >metadata-address
  reach() { if "$@"; then printf ' yes'; else printf ' no'; fi; }
  probe() {
    printf %s "$1:"
    for who in env 'setpriv --reuid 65534' 'nsenter --net=net2'; do reach $who curl -s --connect-timeout 1 10.78.1.2:8099; done
    reach setpriv --reuid 65534 curl -s 10.78.1.2:53
    reach setpriv --reuid 65534 curl -s --connect-timeout 1 --interface near1 10.78.1.2:8099
    echo
  }`;

it.each([
  ['nftables', 'iptables() { false; }', 'nft flush ruleset'],
  ['iptables', 'nft() { false; }', 'iptables -t mangle -F'],
  [
    'routing rules',
    'nft() { false; }; iptables() { false; }',
    'for n in 1 2 3 4; do while ip rule del pref $n 2>&-; do :; done; done',
  ],
])('guards metadata with %s', (_, withoutTheOther, flush) => {
  const { lines } = runParts(`${NETWORK}
    ${withoutTheOther}
    probe before
    guard_metadata && probe "$(guard_status)"
    printf '%s\\n' nobody not-yet-created >guard-users
    printf '%s\\n' 10.78.2.0/24 fd00:1::/64 >guard-networks
    apply_guard && probe allowed
    rm guard-users guard-networks
    ${flush}
    check_guard && probe restored`);
  // Root, a user, the container, the user on another port, and the user with a socket that is bound to the device.
  expect(lines).toEqual([
    'before: yes yes yes yes yes',
    'on: yes no no yes no',
    'allowed: yes yes yes yes yes',
    'restored: yes no no yes no',
  ]);
});

it('guards an IPv6 address with routing rules', () => {
  const { lines } = runParts(`
    nft() { false; }; iptables() { false; }
    ip link add near type veth peer name far && ip link set near up && ip link set far up
    ip addr add fd00:78::1/64 dev near nodad
    echo 'fd00:78::2 8099' >guard-targets
    apply_guard || exit
    for flow in 'uid 0 ipproto tcp dport 8099' 'uid 1000 ipproto tcp dport 8099' 'uid 1000 ipproto tcp dport 53'; do
      if ip route get fd00:78::2 $flow >/dev/null 2>&1; then echo routed; else echo refused; fi
    done`);
  expect(lines).toEqual(['routed', 'refused', 'routed']);
});

it('adds no routing rule or route twice, however often the agent checks', () => {
  const { lines } = runParts(`
    nft() { false; }; iptables() { false; }
    ip link add near type veth peer name far && ip link set near up
    printf '%s\\n' '10.78.1.2 8099' 'fd00:78::2 8099' >guard-targets
    echo 10.78.2.0/24 >guard-networks
    for check in 1 2; do apply_guard && { ip rule; ip -6 rule; ip route show table all; } | grep -c '8099\\|169254'; done`);
  expect(Number(lines[0])).toBeGreaterThan(0);
  expect(lines[1]).toBe(lines[0]);
});

it('fails an inline boot that has no guard, and lets a node that joined report it', () => {
  const { lines } = runParts(`
    nft() { false; }
    iptables() { false; }
    ip() { false; }
    echo '10.78.1.2 8099' >guard-targets
    guard_metadata; echo "inline $?"
    touch token
    guard_metadata >/dev/null; echo "join $? $(guard_status)"`);
  expect(lines).toEqual([expect.stringContaining('needs nftables, iptables or iproute2'), 'inline 1', 'join 0 failed']);
});

it('retries a mount, mounts it once, and gives up at once on an unknown type', () => {
  const { dir, lines } = runParts(`
    mkdir etc && mount --bind etc /etc || exit
    echo "$PWD/late $PWD/share none bind 0 0" >mounts
    sleep() { mkdir late; }
    mount_filesystems >first && mount_filesystems && grep -c " $PWD/share " /proc/mounts
    echo "none $PWD/other nosuchfs rw 0 0" >mounts
    mount_filesystems; echo "exit $?"`);
  expect(readFileSync(join(dir, 'first'), 'utf8')).toContain('does not exist');
  expect(readFileSync(join(dir, 'etc/fstab'), 'utf8').trim().split('\n')).toHaveLength(2);
  expect([lines[0], ...lines.slice(-3)]).toEqual([
    '1',
    expect.stringContaining('client package for nosuchfs'),
    `Can't mount none at ${dir}/other.`,
    'exit 1',
  ]);
});

/** The image has a volume of its own at $PWD/home, and `server` is what the share holds. */
const VOLUME = `mkdir etc home server && mount --bind etc /etc || exit
  mount -t tmpfs volume home && touch home/of-image server/of-share
  echo "volume $PWD/home tmpfs defaults 0 0" >/etc/fstab
  export MUSTER_RETRY_SECONDS=0`;

it("mounts the share over the image's own volume", () => {
  const { lines } = runParts(`${VOLUME}
    echo "$PWD/server $PWD/home none bind 0 0" >mounts
    mount_filesystems && ls home`);
  expect(lines).toEqual(['of-share']);
});

it.each([
  ['fails', '$PWD/absent $PWD/home none bind'],
  ['does nothing and says that it succeeded', '$PWD/absent $PWD/home ext4 nofail'],
])("does not take the image's volume for a share whose mount %s, even when it tries again", (_, entry) => {
  const { lines } = runParts(`${VOLUME}
    echo "${entry} 0 0" >mounts
    for try in 1 2; do mount_filesystems >/dev/null; echo "exit $?"; done`);
  expect(lines).toEqual(['exit 1', 'exit 1']);
});

it("accepts the share that the image's own fstab has mounted under another name", () => {
  const { lines } = runParts(`mkdir etc home server && mount --bind etc /etc || exit
    echo "$PWD/server $PWD/home none bind 0 0" | tee /etc/fstab >mounts
    mount "$PWD/home"
    mount_filesystems && grep -c " $PWD/home " /proc/mounts`);
  expect(lines).toEqual(['1']);
});

it('reports a share that does not return after a reboot', () => {
  const { lines } = runParts(`${VOLUME}
    echo "$PWD/absent $PWD/home none bind 0 0" | tee /etc/fstab >mounts
    note_hook_failure() { echo "$1 $code"; echo "$output" | tail -n 1; }
    remount_filesystems | tail -n 2`);
  expect(lines).toEqual(['remount 1', expect.stringMatching(/^Can't mount .*absent at .*home\.$/)]);
});

it.each([
  ['apt-get', 'nfs-common'],
  ['dnf', 'nfs-utils'],
  ['zypper', 'nfs-common or nfs-utils'],
])('names the missing client package on an image with %s', (manager, name) => {
  const { lines } = runParts(`${VOLUME}
    found() { [ "$1" = ${manager} ]; }
    printf %s '${clientPackageOf('nfs4')}' >client-nfs4
    echo "fs:/ $PWD/home nfs4 hard 0 0" >mounts
    mount_filesystems`);
  expect(lines).toEqual([
    `Can't mount fs:/: mount.nfs4 is missing. Add ${name} to bootstrap.packages, or to the image.`,
  ]);
});

/** The INPUT and OUTPUT rules of Oracle's Ubuntu images, in short. */
const OCI_RULES = `*filter
:INPUT ACCEPT [0:0]
:InstanceServices - [0:0]
-A INPUT -m state --state RELATED,ESTABLISHED -j ACCEPT
-A INPUT -p tcp --dport 22 -j ACCEPT
-A INPUT -j REJECT --reject-with icmp-host-prohibited
-A OUTPUT -d 169.254.0.0/16 -j InstanceServices
-A InstanceServices -d 169.254.0.2/32 -p tcp -m owner --uid-owner 0 --dport 3260 -j ACCEPT
COMMIT`;

it("opens the subnet in OCI's example, now and after a reboot, and keeps the iSCSI rules", () => {
  const { bootstrap } = parse(readFileSync(new URL('../../examples/oci.yaml', import.meta.url), 'utf8'));
  const { lines } = runParts(`${NETWORK}
    mkdir -p etc/iptables && cp -a /etc/alternatives etc && mount --bind etc /etc || exit
    echo '${OCI_RULES}' | tee /etc/iptables/rules.v4 | iptables-restore
    "$NODE" -e 'require("http").createServer((q, r) => r.end()).listen(6818).on("listening", () => fs.writeFileSync("up", ""))' &
    until [ -e up ]; do sleep 0.1; done
    look() {
      for n in 1 2; do reach nsenter --net=net$n curl -s 10.78.$n.1:6818; done
      echo " $(iptables -S | grep -c 3260)"
    }
    look
    SUBNET=10.78.2.0/24 sh -ec ${shellQuote(bootstrap.steps[0].run)} && look
    iptables-restore </etc/iptables/rules.v4 && look`);
  // Another network, the subnet, and the rules for iSCSI.
  expect(lines.map((line) => line.trim())).toEqual(['no no 1', 'no yes 1', 'no yes 1']);
});
