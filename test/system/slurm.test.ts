import { execFile, spawn, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { mkdirSync, mkdtempSync, readdirSync, readFileSync, realpathSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { promisify } from 'node:util';
import Sqlite from 'better-sqlite3';
import fc from 'fast-check';
import { afterAll, beforeAll, describe, expect, it } from 'vitest';
import { parse, stringify } from 'yaml';
import { expandHostlist } from '../../src/integrations/slurm/hostlist.js';
import { requirePrograms, requireRoot } from '../support/programs.js';
import { CLI } from '../support/service.js';
import { waitFor as waitAtMost } from '../support/wait.js';
import { enterImage, hpcRootfs } from './rig/hpc.js';

const waitFor = (what: string, probe: () => unknown) => waitAtMost(what, probe, 240_000);
const ROOT = join(import.meta.dirname, '../..');
const BIN = join(ROOT, 'bin');
const TOKEN = 'the-token-of-slurm';
const { busyCheck } = parse(readFileSync(join(ROOT, 'examples/slurm.yaml'), 'utf8')).pools.cpu.bootstrap;

const SITES = {
  '22.05': () => '',
  '24.11': () => enterImage(hpcRootfs(), [ROOT, realpathSync(join(ROOT, 'node_modules')), process.execPath]),
};

describe.each(['22.05', '24.11'] as const)('Slurm %s', (release) => {
  const dir = mkdtempSync(join(tmpdir(), 'muster-slurm-'));
  const read = (name: string) => readFileSync(join(dir, name), 'utf8');
  const write = (name: string, text: string) => writeFileSync(join(dir, name), text, { mode: 0o700 });

  // A network with no route out, and processes that all end with this script. Slurm needs an address besides loopback.
  const SITE = `mount -t tmpfs none /run
mount --bind . /etc/slurm
hostname head
echo "127.0.0.1 localhost head" >hosts
mount --bind hosts /etc/hosts
ip link set lo up
ip link add site type bridge
ip address add 192.0.2.1/24 dev site
ip link set site up
mungekey --create --keyfile munge.key
munged --force --key-file="$PWD/munge.key" --socket="$PWD/munge.socket" --pid-file="$PWD/munge.pid" \\
  --log-file="$PWD/munge.log" --seed-file="$PWD/munge.seed"
./muster serve --config muster.yaml >muster.log 2>&1 &
./muster slurm config --config muster.yaml >muster.conf
# In the bare environment that a service manager gives it.
env -i "$(command -v slurmctld)" -D >slurmctld.log 2>&1 &
touch started
read -r _`;

  const SLURM_CONF = `ClusterName=test
SlurmctldHost=head(127.0.0.1)
SlurmUser=root
AuthInfo=socket=${dir}/munge.socket
StateSaveLocation=${dir}/state
SlurmctldPidFile=${dir}/slurmctld.pid
SlurmdPidFile=${dir}/%n.pid
SlurmdSpoolDir=${dir}/spool-%n
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SchedulerParameters=batch_sched_delay=0
Include ${dir}/muster.conf
`;

  const machines = [{ provisioner: 'local', type: 'process', cpu: 1, memory: '1Gi' }];
  const slurmd = `slurmd -D -b -N "$(cat "$MUSTER_ROOT/etc/hostname")" >${dir}/slurmd.log 2>&1 &`;
  const pool = (nodes: string, run: string, maxNodes = 1, conf = 'slurm.conf') => ({
    maxNodes,
    machines,
    slurm: { nodes },
    bootstrap: {
      steps: [{ name: 'slurmd', run }],
      busyCheck,
      env: { PATH: `${dir}/bin:${env.PATH}`, SLURM_CONF: join(dir, conf) },
    },
  });

  const env = { ...process.env, PATH: `${process.env.PATH}:/usr/sbin:/sbin`, SLURM_CONF: join(dir, 'slurm.conf') };
  let site: ReturnType<typeof spawn>;

  function entering(...command: string[]) {
    const namespaces = ['--target', String(site.pid), '--net', '--mount', '--uts'];
    return [...namespaces, `--pid=/proc/${site.pid}/ns/pid_for_children`, `--wdns=${dir}`, ...command];
  }

  async function inside(...command: string[]) {
    return (await promisify(execFile)('nsenter', entering(...command), { env })).stdout.trim();
  }

  const api = async (method: string, path: string) =>
    JSON.parse(
      await inside('curl', '-sS', '-X', method, '-H', `Authorization: Bearer ${TOKEN}`, `127.0.0.1:8080${path}`),
    );
  const slurmNode = (name: string) => inside('scontrol', '-o', 'show', 'node', name);
  const shows = (name: string, pattern: RegExp) =>
    waitFor(`${name} to show ${pattern}`, async () => expect(await slurmNode(name)).toMatch(pattern) ?? true);
  const reaches = (name: string, state: string) =>
    waitFor(`${name} to be ${state}`, async () => (await api('GET', `/v1/nodes/${name}`)).state === state);
  const reportsBusy = (name: string, busy: boolean) =>
    waitFor(`${name} to report busy: ${busy}`, async () => !!(await api('GET', `/v1/nodes/${name}`)).busy === busy);
  const sync = (...args: string[]) => inside(join(BIN, 'muster-slurm-run'), 'sync', ...args);

  beforeAll(async () => {
    requirePrograms(
      'slurmctld',
      'slurmd',
      'scontrol',
      'sbatch',
      'munged',
      'mungekey',
      'unshare',
      'nsenter',
      'ip',
      'curl',
    );
    requireRoot('to make namespaces');
    mkdirSync(join(dir, 'state'));
    write('muster', `#!/bin/sh\nexec '${process.execPath}' '${CLI}' "$@"\n`);
    // Stands in for Node, and runs the source in place of the build.
    write('node', `#!/bin/sh\nshift\nexec ${dir}/muster "$@"\n`);
    // Local nodes have no host names of their own.
    mkdirSync(join(dir, 'bin'));
    write('bin/hostname', '#!/bin/sh\necho "$MUSTER_NODE_NAME"\n');
    // Nothing listens on this port of the controller.
    write('cut-off.conf', `${SLURM_CONF}SlurmctldPort=6900\nMessageTimeout=1\n`);
    write('token', TOKEN);
    write('slurm.conf', SLURM_CONF);
    write('cgroup.conf', 'CgroupPlugin=cgroup/v1\n');
    write(
      'muster.env',
      `MUSTER_URL=http://127.0.0.1:8080\nMUSTER_TOKEN=${TOKEN}\nMUSTER_NODE=${dir}/node\nMUSTER_SLURM_LOG=${dir}/power.log\n`,
    );
    write(
      'muster.yaml',
      stringify({
        timing: { heartbeat: '1s', poll: '1s' },
        auth: { tokens: [{ name: 'slurm', role: 'scheduler', token: { file: 'token' } }] },
        provisioners: { local: { cloud: 'local' } },
        pools: {
          cpu: pool('cpu-[001-002]', slurmd, 2),
          broken: pool('broken-[1-2]', 'echo no such package; exit 100', 2),
          full: pool('full-1', 'true', 0),
          cut: pool('cut-[1-2]', 'true', 2, 'cut-off.conf'),
        },
      }),
    );
    const isolation = ['--net', '--mount', '--uts', '--ipc', '--pid', '--fork', '--kill-child', '--mount-proc'];
    site = spawn('unshare', [...isolation, 'sh', '-ec', `${SITES[release]()}\n${SITE}`], {
      cwd: dir,
      env,
      stdio: ['pipe', 'inherit', 'inherit'],
    });
    await waitFor('the site', () => read('started') === '');
    await waitFor('Muster', () => api('GET', '/v1/pools'));
    await waitFor('slurmctld', () => slurmNode('cpu-001'));
    expect(await inside('scontrol', '--version')).toContain(release);
  });

  afterAll(async () => {
    site?.stdin?.end();
    if (site?.exitCode === null) await once(site, 'exit');
    rmSync(dir, { recursive: true, force: true });
  });

  describe.concurrent('real Slurm, set up by `muster slurm config`', () => {
    it('runs a job on a node that Muster started, and gives it back', async ({ onTestFailed }) => {
      onTestFailed(() => console.error(['slurmctld.log', 'power.log', 'slurmd.log'].map(read).join('\n')));
      const job = 'echo "ran on $SLURMD_NODENAME"; until [ -e finish ]; do sleep 0.2; done';
      await inside('sbatch', '-p', 'cpu', '-w', 'cpu-001', '-o', 'job.out', '--wrap', job);
      await waitFor('the job', () => read('job.out').includes('ran on cpu-001'));
      expect(await slurmNode('cpu-001')).toContain('NodeAddr=127.0.0.1');
      await waitFor('the end of resume', () => /resume\[\d+\] cpu-001 is up/.test(read('power.log')));
      expect((await api('GET', '/v1/nodes?pool=cpu')).nodes).toMatchObject([{ name: 'cpu-001', requester: 'slurm' }]);
      await reportsBusy('cpu-001', true);
      write('finish', '');
      await reportsBusy('cpu-001', false);

      // In place of the five idle minutes of SuspendTime.
      await inside('scontrol', 'update', 'NodeName=cpu-001', 'State=POWER_DOWN');
      await reaches('cpu-001', 'terminated');
      expect(await api('GET', '/v1/pools/cpu')).toMatchObject({ desired: 0, headroom: 2 });
      expect(read('power.log')).not.toContain(TOKEN);

      // A node that goes behind Slurm's back. It waits its turn, since local nodes share one address and port.
      await inside('scontrol', 'update', 'NodeName=cpu-002', 'State=POWER_UP');
      await waitFor('the end of resume', () => read('power.log').includes('cpu-002 is up'));
      await shows('cpu-002', /State=IDLE\+CLOUD /);
      await api('DELETE', '/v1/nodes/cpu-002?force=true');
      await sync();
      expect(await slurmNode('cpu-002')).toMatch(/State=DOWN.* Reason=Muster: deleted/);
    });

    it("sets a job's nodes DOWN with the step that failed, having launched them as a gang", async () => {
      await inside('sbatch', '-p', 'broken', '-N', '2', '--no-requeue', '-o', '/dev/null', '--wrap', 'true');
      await shows('broken-1', /State=DOWN.* Reason=Muster: boot_failed.*slurmd/);
      await shows('broken-2', /State=DOWN.* Reason=Muster: boot_failed.*slurmd/);
      const database = new Sqlite(join(dir, '.muster/ledger.db'), { readonly: true });
      expect(database.prepare("select gang from nodes where pool = 'broken'").pluck().all()).toEqual([1, 1]);
      database.close();
    });

    it.each([
      ['cut-1', 'suspend', () => inside('scontrol', 'update', 'NodeName=cut-1', 'State=POWER_DOWN_FORCE')],
      // In place of the quarter of an hour of ResumeTimeout.
      ['cut-2', 'fail', () => inside(join(BIN, 'muster-slurm-fail'), 'cut-2')],
    ])("ends %s, which can't reach the controller, at %s", async (name, _, giveUp) => {
      await inside('scontrol', 'update', `NodeName=${name}`, 'State=POWER_UP');
      await reportsBusy(name, true);
      await giveUp();
      await reaches(name, 'terminated');
    });

    it('sets a node DOWN with the cap that refused it', async () => {
      await inside('scontrol', 'update', 'NodeName=full-1', 'State=POWER_UP');
      await shows('full-1', /State=DOWN.* Reason=Muster: The pool full has no room: pools.full.maxNodes is 0/);
    });
  });

  it('offers Slurm the nodes that it set DOWN again, once they have rested', async () => {
    await sync();
    expect(await slurmNode('full-1')).toMatch(/State=DOWN/);
    await sync('--retry-after', '1ms');
    await shows('full-1', /State=IDLE\S*POWER(ING|ED)_DOWN/);
  });

  it('finds nothing outdated in the lines that Muster wrote', () => {
    expect(read('slurmctld.log')).not.toMatch(/defunct|deprecated|obsolete|ignoring/i);
  });

  it('expands hostlists as scontrol does', () => {
    const number = fc.tuple(fc.nat(120), fc.nat(4)).map(([value, width]) => String(value).padStart(width, '0'));
    const range = fc.tuple(number, fc.nat(3)).map(([low, more]) => (more ? `${low}-${Number(low) + more}` : low));
    const brackets = fc.array(range, { minLength: 1, maxLength: 3 }).map((ranges) => `[${ranges}]`);
    const word = fc.stringMatching(/^[a-z][a-z0-9_.-]{0,4}$/);
    const part = fc.tuple(word, brackets).map((both) => both.join(''));
    const name = fc.oneof(
      word,
      fc.array(part, { minLength: 1, maxLength: 3 }).map((parts) => parts.join('')),
    );
    const hostlist = fc.tuple(fc.array(name, { minLength: 1, maxLength: 3 }), fc.constantFrom(',', ' '));
    const agrees = fc.property(hostlist, ([names, separator]) => {
      const text = names.join(separator);
      const { stdout } = spawnSync('nsenter', entering('scontrol', 'show', 'hostnames', text), {
        env,
        encoding: 'utf8',
      });
      expect(new Set(expandHostlist(text))).toEqual(new Set(stdout.trim().split('\n')));
    });
    fc.assert(agrees, { seed: 7, numRuns: 100 });
  });
});

it('has wrappers that pass shellcheck', () => {
  requirePrograms('shellcheck');
  const wrappers = readdirSync(BIN).filter((name) => name.startsWith('muster-slurm-'));
  expect(wrappers).toHaveLength(4);
  expect(spawnSync('shellcheck', wrappers, { cwd: BIN, encoding: 'utf8' })).toMatchObject({ status: 0, stdout: '' });
});
