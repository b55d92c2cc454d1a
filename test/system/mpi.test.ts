import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, it } from 'vitest';
import { parse } from 'yaml';
import { requirePrograms, requireRoot } from '../support/programs.js';
import { waitFor } from '../support/wait.js';
import { enterImage, hpcRootfs } from './rig/hpc.js';
import { run } from './rig/shell.js';

const { steps, busyCheck } = parse(readFileSync(join(import.meta.dirname, '../../examples/mpi.yaml'), 'utf8')).pools.mpi
  .bootstrap;
const PATH = '/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin';
const dir = mkdtempSync(join(tmpdir(), 'muster-mpi-'));
const read = (name: string) => readFileSync(join(dir, name), 'utf8');
const write = (name: string, text: string) => writeFileSync(join(dir, name), text, { mode: 0o700 });

// Two nodes, each with its own network, host name and Open MPI settings. Their gateway does not exist.
const SITE = `mount -t tmpfs none /run
mv pgrep /usr/local/bin
printf '127.0.0.1 localhost\\n192.0.2.1 node1\\n192.0.2.2 node2\\n' >/etc/hosts
ip netns add node1
ip netns add node2
ip link add ens1 netns node1 type veth peer name ens2 netns node2
for n in 1 2; do
  cp -r /etc/openmpi etc$n
  ip netns exec node$n unshare --mount --uts --ipc sh -ec "
    hostname node$n
    mount --bind etc$n /etc/openmpi
    mount -t tmpfs none /dev/shm
    ip link set lo up
    ip link add docker0 type bridge
    ip address add 172.17.0.1/16 dev docker0
    ip link set docker0 up
    ip address add 192.0.2.$n/24 dev ens$n
    ip link set ens$n up
    ip route add default via 192.0.2.254
    touch node$n.up
    exec sleep infinity" &
  echo $! >node$n.pid
done
read -r _`;

/** A process can't enter its sibling's namespace of process ids, so the nodes share one, and only seem not to. */
const PGREP = '#!/bin/sh\nexec /usr/bin/pgrep --ns $$ --nslist uts "$@"\n';

/** Stands in for ssh. */
const ON_NODE = `#!/bin/sh
pid=$(cat ${dir}/$1.pid)
shift
exec nsenter --target "$pid" --net --mount --uts --ipc --wdns=${dir} env PATH=${PATH} sh -c "$*"
`;

const JOB = `import os, time
from mpi4py import MPI
names = MPI.COMM_WORLD.gather(MPI.Get_processor_name())
total = MPI.COMM_WORLD.allreduce(MPI.COMM_WORLD.rank + 1)
if names:
    print(*names, total, flush=True)
    open("running", "w").close()
while not os.path.exists("finish"):
    time.sleep(0.1)
`;

let site: ReturnType<typeof spawn>;

function on(node: string, script: string) {
  const namespaces = ['--target', String(site.pid), '--net', '--mount', `--pid=/proc/${site.pid}/ns/pid_for_children`];
  return run('nsenter', [...namespaces, join(dir, 'on-node'), node, script]);
}

beforeAll(async () => {
  requirePrograms('unshare', 'nsenter');
  requireRoot('to make namespaces');
  write('on-node', ON_NODE);
  write('job.py', JOB);
  write('pgrep', PGREP);
  const isolation = ['--net', '--mount', '--pid', '--fork', '--kill-child', '--mount-proc'];
  site = spawn('unshare', [...isolation, 'sh', '-ec', `${enterImage(hpcRootfs())}\n${SITE}`], {
    cwd: dir,
    env: { PATH },
    stdio: ['pipe', 'inherit', 'inherit'],
  });
  await waitFor('the nodes', () => read('node1.up') + read('node2.up') === '' && read('node2.pid'));
});

afterAll(async () => {
  site?.stdin?.end();
  if (site?.exitCode === null) await once(site, 'exit');
  rmSync(dir, { recursive: true, force: true });
});

it('runs a job across two nodes whose docker0 has one address, and both are busy only meanwhile', async () => {
  write('pin', steps.find(({ name }: { name: string }) => name === 'pin-open-mpi').run);
  write('busy-check', busyCheck);
  const onBoth = (script: string) => Promise.all(['node1', 'node2'].map((node) => on(node, script)));
  const busyCodes = () => onBoth('sh -e busy-check >/dev/null; echo $?');
  await onBoth('OPEN_MPI_ETC=/etc/openmpi sh -e pin');
  expect(await busyCodes()).toEqual(['1', '1']);

  const flags = `--allow-run-as-root --timeout 240 --bind-to none --prtemca plm_ssh_agent ${dir}/on-node`;
  const job = on('node1', `mpirun ${flags} --host node1,node2 python3 job.py`);
  await Promise.race([job, waitFor('the job', () => read('running') === '', 250_000)]);
  expect(await busyCodes()).toEqual(['0', '0']);
  write('finish', '');
  expect(await job).toMatch(/^node1 node2 3$/m);
  await waitFor('both to be idle', async () => String(await busyCodes()) === '1,1');
});
