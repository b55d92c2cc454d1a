import { spawnSync } from 'node:child_process';
import { mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { beforeAll, expect, it, onTestFinished } from 'vitest';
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
  const parts = ['common', 'metadata', 'guard', 'mounts'].map((name) => template(`linux/${name}.sh`));
  const program = ['root= state=$PWD run=$PWD', 'has_systemd() { false; }', ...parts, script].join('\n');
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
    echo
  }`;

it.each([
  ['nftables', 'iptables() { false; }', 'nft flush ruleset'],
  ['iptables', 'nft() { false; }', 'iptables -t mangle -F'],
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
  // Root, a user, the container, and the user on another port.
  expect(lines).toEqual([
    'before: yes yes yes yes',
    'on: yes no no yes',
    'allowed: yes yes yes yes',
    'restored: yes no no yes',
  ]);
});

it('fails an inline boot that has no guard, and lets a node that joined report it', () => {
  const { lines } = runParts(`
    nft() { false; }
    iptables() { false; }
    echo '10.78.1.2 8099' >guard-targets
    guard_metadata; echo "inline $?"
    touch token
    guard_metadata >/dev/null; echo "join $? $(guard_status)"`);
  expect(lines).toEqual([expect.stringContaining('needs nftables or iptables'), 'inline 1', 'join 0 failed']);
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
