import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { connect, createServer } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { requirePrograms, requireRoot } from '../../support/programs.js';

/** A kubelet sets these for the whole machine, so it is shown copies. */
const SYSCTLS = 'vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops kernel/keys/root_max*';

const SITE = `for path in $(cd /proc/sys && echo ${SYSCTLS}); do
  cat /proc/sys/$path >sysctl-\${path##*/} && mount --bind sysctl-\${path##*/} /proc/sys/$path
done
for path in /run /var/lib /var/log /opt/cni /etc/cni; do [ ! -d $path ] || mount -t tmpfs none $path; done
ip link set lo up
ip link add eth0 type veth peer name eth1
ip address add 192.0.2.1/24 dev eth0
ip link set eth0 up
"$NODE" relay.cjs &
containerd --log-level warn --config containerd.toml &
kubelet --config kubelet.json --kubeconfig kubeconfig --node-ip 192.0.2.1 "$@" &
read -r _`;

/**
 * The real kubelet and containerd, with no route out: a socket in the folder leads to the API server. There is no image
 * to run, so no pod starts.
 */
export async function startKubelet(kubeconfig: string, ...flags: string[]) {
  requirePrograms('kubelet', 'containerd', 'unshare', 'ip');
  requireRoot('to make namespaces');
  const dir = mkdtempSync(join(tmpdir(), 'muster-kubelet-'));
  const port = Number(/127\.0\.0\.1:(\d+)/.exec(kubeconfig)?.[1]);
  const relay = createServer((near) => {
    const far = connect(port, '127.0.0.1').on('error', () => near.destroy());
    near
      .on('error', () => far.destroy())
      .pipe(far)
      .pipe(near);
  });
  await once(relay.listen(join(dir, 'api.sock')), 'listening');
  const files = {
    kubeconfig,
    'relay.cjs': `const net = require('node:net');
      process.on('uncaughtException', () => {});
      net.createServer((near) => near.pipe(net.connect('api.sock')).pipe(near)).listen(${port}, '127.0.0.1');`,
    'containerd.toml': `version = 2
      [plugins."io.containerd.internal.v1.opt"]
      path = "${dir}/opt"
      [plugins."io.containerd.grpc.v1.cri".cni]
      conf_dir = "${dir}/cni"`,
    'cni/pods.conflist': '{ "cniVersion": "1.0.0", "name": "pods", "plugins": [{ "type": "bridge" }] }',
    'kubelet.json': JSON.stringify({
      apiVersion: 'kubelet.config.k8s.io/v1beta1',
      kind: 'KubeletConfiguration',
      cgroupsPerQOS: false,
      enforceNodeAllocatable: [],
      failSwapOn: false,
      makeIPTablesUtilChains: false,
      nodeStatusUpdateFrequency: '1s',
      volumePluginDir: join(dir, 'plugins'),
    }),
  };
  mkdirSync(join(dir, 'cni'));
  for (const [name, text] of Object.entries(files)) writeFileSync(join(dir, name), text);

  const isolation = ['--net', '--mount', '--uts', '--ipc', '--pid', '--fork', '--kill-child', '--mount-proc'];
  const env = { PATH: `${process.env.PATH}:/usr/sbin`, NODE: process.execPath };
  const site = spawn('unshare', [...isolation, 'sh', '-ec', `exec >log 2>&1\n${SITE}`, 'site', ...flags], {
    cwd: dir,
    env,
  });
  const ended = once(site, 'exit');
  return {
    log: () => readFileSync(join(dir, 'log'), 'utf8').slice(-4000),
    async stop() {
      site.stdin.end();
      await ended;
      relay.close();
      rmSync(dir, { recursive: true, force: true });
    },
  };
}
