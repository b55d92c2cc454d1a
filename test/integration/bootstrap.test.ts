import { mkdirSync, readFileSync, renameSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { describe, expect, it } from 'vitest';
import { FakeMuster, listen } from '../fakes/node-protocol.js';
import { awsEvents, azureEvents, noticesOf } from '../fakes/notices.js';
import { inputFor, Sandbox, type Setup, TOKEN } from '../support/bootstrap.js';
import { findProgram } from '../support/programs.js';
import { makeCa } from '../support/tls.js';
import { waitFor } from '../support/wait.js';

const CANARY = 'canary-*[a]\\$x 9f3e';
const CREDENTIALS = 'run/muster-node/credentials';
const SHARED_FS = { uri: 'nfs.example.org:/', type: 'nfs4', opts: 'nfsvers=4.1,hard', destination: '/shared' };

const steps = (...runs: string[]) => runs.map((run, index) => ({ name: `step-${index + 1}`, run }));

async function prepare(bootstrap: Record<string, unknown>, setup: Setup = {}) {
  const muster = await FakeMuster.start();
  muster.credentials = { depot: CANARY };
  const input = inputFor({
    url: muster.url,
    secrets: { DEPOT: CANARY },
    bootstrap: { credentials: { depot: { env: 'DEPOT' } }, ...bootstrap },
    ...setup,
  });
  return { muster, input, node: new Sandbox() };
}

function expectNoCanary(text: string) {
  for (const canary of [CANARY, TOKEN]) {
    expect(text).not.toContain(canary);
    expect(text).not.toContain(Buffer.from(canary).toString('base64'));
  }
}

describe.each(['join', 'inline'])('a boot in %s mode', (mode) => {
  it('gives steps private credentials, files and mounts, and leaves no secret', async () => {
    const look = 'cd "$MUSTER_CREDENTIALS"; ls -ld . depot | cut -c1-10; wc -c <depot | tr -d " "';
    const { muster, input, node } = await prepare(
      {
        mode,
        files: [{ path: '/etc/worker/conf', mode: '0640', content: 'slots=2\n' }],
        steps: steps(`(${look}) >seen; cat etc/fstab etc/worker/conf >>seen; echo pool >>order; env >env`),
      },
      { provisioner: { sharedFs: SHARED_FS, steps: [{ name: 'first', run: 'echo provisioner >>order' }] } },
    );
    const cache = node.path('var/lib/cloud/instances/i-1');
    mkdirSync(cache, { recursive: true });
    for (const copy of ['user-data.txt', 'user-data.txt.i', 'cloud-config.txt', 'obj.pkl']) {
      writeFileSync(`${cache}/${copy}`, CANARY);
    }
    const run = node.run(input);
    if (mode === 'inline') expect(await run).toBe(0);
    else await muster.beat({ status: 'ready' });
    node.signal('SIGKILL');
    await run;

    const fstab = 'nfs.example.org:/ /shared nfs4 nfsvers=4.1,hard 0 0';
    expect(node.read('seen')).toBe(`drwx------\n-rw-------\n${CANARY.length}\n${fstab}\nslots=2\n`);
    expect(node.read('order')).toBe('provisioner\npool\n');
    expect(statSync(node.path('etc/worker/conf')).mode & 0o777).toBe(0o640);
    expect(node.read('env').split('\n')).toEqual(
      expect.arrayContaining([
        ...(mode === 'join'
          ? ['MUSTER_NODE_ID=n1', 'MUSTER_NODE_NAME=cpu-1', 'MUSTER_ZONE=zone-b']
          : ['MUSTER_NODE_ID=ninline', 'MUSTER_NODE_NAME=cpu-inline', 'MUSTER_ZONE=zone-a']),
        'MUSTER_POOL=cpu',
        'MUSTER_CLOUD=local',
        'MUSTER_INSTANCE_TYPE=small',
        `MUSTER_SHARED_FS=${node.root}/shared`,
      ]),
    );
    expect(node.has(CREDENTIALS)).toBe(false);
    expectNoCanary(node.everything());
    const reported = [...new Set(muster.beats.flatMap(({ step }) => step ?? []))];
    expect(reported).toEqual(mode === 'join' ? ['files', 'mounts', 'first', 'step-1'] : []);
  });

  it.each([
    ['exits', 'exit 7', 7],
    ['dies of a signal', 'kill -KILL $$', 137],
    ['has a failing command', 'false; true', 1],
  ])('stops at a step that %s, and scrubs what it printed', async (_, ending, exitCode) => {
    const print = 'cd "$MUSTER_CREDENTIALS"; printf "got %s, %s!\\n" "$(cat depot)" "$(base64 <depot)"';
    const { muster, input, node } = await prepare({ mode, steps: steps(`${print}; ${ending}`, 'touch later') });
    expect(await node.run(input)).toBe(1);
    expect(node.console).toContain(`"step-1" failed with exit code ${exitCode}\ngot ********, ********!`);
    expect(await node.run(input)).toBe(1);
    expect([node.has('later'), node.has(CREDENTIALS)]).toEqual([false, false]);
    expectNoCanary(node.everything());
    if (mode === 'inline') return;
    const { output = '' } = await muster.beat({ status: 'failed', step: 'step-1', exitCode });
    expect(Buffer.from(output, 'base64').toString()).toMatch(/^got \*{8}, \*{8}!/);
    expect(muster.joins).toHaveLength(1);
  });
});

describe.each(['join', 'inline'])('early steps in %s mode', (mode) => {
  it('run first, before the mounts and without credentials, which later steps still get', async () => {
    const look = (name: string) => `echo ${name} $(ls "$MUSTER_CREDENTIALS") $(ls etc) >>order`;
    const { input, node } = await prepare(
      {
        mode,
        steps: [
          { name: 'late', run: look('late') },
          { name: 'early', run: look('early'), early: true, reboot: true },
          { name: 'end', run: 'false' },
        ],
      },
      { provisioner: { sharedFs: SHARED_FS, steps: [{ name: 'own', run: look('provisioner') }] } },
    );
    await node.run(input);
    expect(node.read('order')).toBe('early\nprovisioner depot fstab\nlate depot fstab\n');
  });

  it('leave no secret when they fail', async () => {
    const { input, node } = await prepare({ mode, steps: [{ name: 'early', run: 'exit 4', early: true }] });
    expect(await node.run(input)).toBe(1);
    expect(node.console).toContain('"early" failed with exit code 4');
    expectNoCanary(node.everything());
  });
});

describe("a step's output", () => {
  /** What the service is told when the last of these steps fails. */
  async function failureOf(...runs: string[]) {
    const { muster, input, node } = await prepare({ steps: steps(...runs) });
    void node.run(input);
    return { output: atob((await muster.beat({ status: 'failed' })).output ?? '') };
  }

  it('is reported while the step runs, masked, and without a line that may stop inside a secret', async () => {
    const hang = 'secret=$(cat "$MUSTER_CREDENTIALS/depot"); printf "got %s\\n%.12s" "$secret" "$secret"; sleep 600';
    const { muster, input, node } = await prepare({ steps: steps(hang) });
    void node.run(input);
    const beat = await waitFor('output', () => muster.beats.find(({ output }) => output));
    expect(beat).toMatchObject({ status: 'booting', step: 'step-1', output: btoa('got ********\n') });
  });

  it('is masked too when the boot resumes with a stage before it has its credentials', async () => {
    const hang = '[ ! -e once ] || { cat "$MUSTER_CREDENTIALS/depot"; echo; }; touch once; sleep 600';
    const { muster, input, node } = await prepare(
      { caBundle: { env: 'CA' }, steps: steps(hang) },
      { secrets: { DEPOT: CANARY, CA: (await makeCa()).cert } },
    );
    const first = node.run(input);
    await waitFor('the step', () => node.has('once'));
    node.signal('SIGTERM');
    await first;
    void node.run(input);
    const { output } = await waitFor('output', () =>
      muster.beats.find((beat) => beat.step === 'step-1' && beat.output),
    );
    expect(output).toBe(btoa('********\n'));
  });

  it('keeps what came before a write to /dev/stderr', async () => {
    const { output } = await failureOf('echo the cause; echo giving up >/dev/stderr; exit 1');
    expect(output).toBe('the cause\ngiving up');
  });

  it('keeps the end of one very long line', async () => {
    const { output } = await failureOf('head -c 200000 /dev/zero | tr "\\0" .; printf "the cause"; exit 1');
    expect(output).toMatch(/^\.+the cause$/);
  });

  it('shows no part of a secret at the start of what is kept', async () => {
    // The last 32 KB start five bytes into the secret, and all that follows it is dropped from the report.
    const pad = 32_768 - (CANARY.length - 5) - 'end muster-end-\n'.length;
    const run = `cat "$MUSTER_CREDENTIALS/depot"; head -c ${pad - 5} /dev/zero; printf "\\nend"; exit 1`;
    expect((await failureOf(run)).output).toBe('\nend');
  });

  it('takes little room however much there is', async () => {
    const { output } = await failureOf('yes | head -c 20000000; echo; cat run/muster-node/output* | wc -c; exit 1');
    expect(Number(output.split('\n').at(-1))).toBeLessThan(400_000);
  });

  it('may be held by a daemon, which neither hangs the boot nor dies, and whose output takes no room', async () => {
    const daemon = `(until [ -e go ]; do sleep 0.1; done
      head -c 20000000 /dev/zero >&2; [ -p /dev/stderr ] && touch alive; sleep 600) &`;
    const later = 'touch go; until [ -e alive ]; do sleep 0.1; done; cat run/muster-node/output* | wc -c; exit 1';
    expect(Number((await failureOf(daemon, later)).output)).toBe(0);
  });
});

describe('joining', () => {
  it('outlasts outages and lost replies with one key', async () => {
    const { muster, input, node } = await prepare({ steps: steps('cp "$MUSTER_CREDENTIALS/depot" got') });
    muster.faults.push(503, 'drop', 'cut');
    muster.setHostname = true;
    void node.run(input);
    await muster.beat({ status: 'ready' });
    expect(muster.joins).toHaveLength(3);
    expect([node.read('got'), node.read('etc/hostname')]).toEqual([CANARY, 'cpu-1\n']);
    expectNoCanary(node.console);
  });

  it.each([401, 403])('gives up at %i', async (status) => {
    const { muster, input, node } = await prepare({ steps: steps('touch ran') });
    muster.faults.push(status);
    expect(await node.run(input)).toBe(1);
    expect(node.console).toContain(`not joined: HTTP ${status}`);
    expect(node.has('ran')).toBe(false);
    expectNoCanary(node.everything());
  });

  it("trusts the cluster's CA, and no other", async () => {
    const ca = await makeCa();
    const muster = await FakeMuster.start(await ca.server());
    const trusting = (CA: string) =>
      inputFor({ url: muster.url, secrets: { CA }, bootstrap: { caBundle: { env: 'CA' } } });
    const stranger = new Sandbox();
    void stranger.run(trusting((await makeCa('Another')).cert));
    await waitFor('a refusal', () => stranger.console.includes('curl: (60)'));
    void new Sandbox().run(trusting(ca.cert));
    await muster.beat({ status: 'ready' });
    expect(muster.joins).toHaveLength(1);
  });

  it('puts no secret in a command line', async () => {
    const { muster, input, node } = await prepare({ steps: steps('true') });
    mkdirSync(node.path('bin'));
    for (const name of ['curl', 'base64', 'env', 'cat', 'tr', 'sh']) {
      const spy = `#!/bin/sh\nprintf '%s\\n' "$*" >>"$MUSTER_ROOT/argv"\nexec ${findProgram(name)} "$@"\n`;
      writeFileSync(node.path(`bin/${name}`), spy, { mode: 0o755 });
    }
    void node.run(input, { MUSTER_INSTANCE_ID: 'i-1', PATH: `${node.path('bin')}:${process.env.PATH}` });
    await muster.beat({ status: 'ready' });
    expect(node.read('argv')).toContain('/v1/join');
    expect(node.read('argv')).not.toContain(muster.joins[0]?.key);
    expectNoCanary(node.read('argv'));
  });

  it('resumes at the step that a shutdown interrupted, and then changes nothing', async () => {
    const slow = 'if [ ! -e once ]; then touch once; sleep 600; fi; cp "$MUSTER_CREDENTIALS/depot" got';
    const { muster, input, node } = await prepare(
      { steps: steps('echo ran >>log', slow) },
      { provisioner: { sharedFs: SHARED_FS } },
    );
    mkdirSync(node.path('etc'));
    writeFileSync(node.path('etc/fstab'), '# /shared is old\nold:/ /shared/ nfs ro 0 0\nLABEL=a\\040b\t/ ext4 rw 0 1');
    const first = node.run(input);
    await muster.beat({ step: 'step-2' });
    await muster.beat({ step: 'step-2' }, muster.beats.length);
    await waitFor('the step', () => node.has('once'));
    node.signal('SIGTERM');
    await first;
    expect(node.has(CREDENTIALS)).toBe(false);

    for (let boot = 0; boot < 2; boot++) {
      rmSync(node.path('run'), { recursive: true });
      const said = node.console.length;
      const run = node.run(input);
      await muster.beat({ status: 'ready' }, muster.beats.length);
      if (boot) expect(node.console.slice(said)).not.toContain('running');
      node.signal('SIGKILL');
      await run;
    }
    expect([node.read('log'), node.read('got')]).toEqual(['ran\n', CANARY]);
    expect(node.read('etc/fstab')).toBe(
      '# /shared is old\nLABEL=a\\040b\t/ ext4 rw 0 1\nnfs.example.org:/ /shared nfs4 nfsvers=4.1,hard 0 0\n',
    );
    expect(muster.joins).toHaveLength(2);
    expect(muster.beats.map(({ status }) => status)).not.toContain('failed');
  });
});

describe('the agent', () => {
  it('calls only exit code 1 idle, and outlasts an outage', async () => {
    const { muster, input, node } = await prepare({ busyCheck: 'exit "$(cat code)"' });
    writeFileSync(node.path('code'), '0');
    void node.run(input);
    await muster.beat({ busy: true });
    muster.faults.push(502, 'drop', 401, 429);
    await waitFor('the outage to end', () => !muster.faults.length);
    for (const [code, busy] of [
      ['1', false],
      ['127', true],
    ] as const) {
      writeFileSync(node.path('code'), code);
      await muster.beat({ status: 'ready', busy }, muster.beats.length);
    }
  });

  const hookFailures = (muster: FakeMuster) => muster.beats.flatMap(({ hookFailure }) => hookFailure ?? []);

  it('reports a busyCheck that stays broken once, and again when it breaks anew', async () => {
    const { muster, input, node } = await prepare({ busyCheck: 'echo no queue; exit "$(cat code)"' });
    const exitWith = async (code: string, busy: boolean) => {
      writeFileSync(node.path('code.new'), code);
      renameSync(node.path('code.new'), node.path('code'));
      await muster.beat({ busy }, muster.beats.length + 2);
    };
    const first = exitWith('5', true);
    void node.run(input);
    await first;
    await exitWith('1', false);
    await exitWith('5', true);
    expect(hookFailures(muster)).toEqual(Array(2).fill({ hook: 'busyCheck', exitCode: 5, output: btoa('no queue') }));
  });

  it('reports a failed onDrain with drainDone, until it is heard', async () => {
    const { muster, input, node } = await prepare({ onDrain: 'echo no room >&2; exit 3' });
    void node.run(input);
    await muster.beat({ status: 'ready' });
    muster.faultFor = ({ hookFailure }) => (hookFailure && hookFailures(muster).length < 3 ? 503 : undefined);
    muster.drain = 1;
    await muster.beat({ drainDone: 1, hookFailure: undefined });
    expect(hookFailures(muster)).toEqual(Array(3).fill({ hook: 'onDrain', exitCode: 3, output: btoa('no room') }));
    expect(muster.beats.at(-1)).not.toHaveProperty('hookFailure');
  });

  it('goes on reporting to a service that refuses a failed hook', async () => {
    const { muster, input, node } = await prepare({ busyCheck: 'exit 5' });
    muster.faultFor = ({ hookFailure }) => hookFailure && 400;
    void node.run(input);
    expect(await muster.beat({ status: 'ready', hookFailure: undefined })).toMatchObject({ busy: true });
  });

  it('runs onDrain once for each drain, while its heartbeats go on', async () => {
    const onDrain = 'echo stop >>log; "$MUSTER_WAIT_IDLE"; echo copy >>log';
    const { muster, input, node } = await prepare({ busyCheck: 'test ! -e idle', onDrain });
    void node.run(input);
    await muster.beat({ status: 'ready', drainSeen: 0 });
    muster.drain = 4;
    await waitFor('onDrain', () => node.has('log'));
    expect(await muster.beat({ drainSeen: 4, busy: true }, muster.beats.length)).not.toHaveProperty('drainDone');
    writeFileSync(node.path('idle'), '');
    await muster.beat({ drainSeen: 4, drainDone: 4, busy: false });
    await muster.beat({ drainDone: 4 }, muster.beats.length);
    expect(node.read('log')).toBe('stop\ncopy\n');

    // From here on, only a report made at once arrives in time.
    muster.intervalMs = 3_600_000;
    muster.drain = 9;
    await muster.beat({ drainSeen: 9, drainDone: 9 });
    expect(node.read('log')).toBe('stop\ncopy\n'.repeat(2));
  });
});

describe("each cloud's metadata", () => {
  const document = '{\n  "instanceId" : "i-0abc"\n}';
  const event = (name: string, type: string) => ({ EventId: 'e', EventType: type, Resources: [name] });
  const azure = (field: string) => `/metadata/instance/compute/${field}?api-version=2021-02-01&format=text`;
  const events = '/metadata/scheduledevents?api-version=2020-07-01';
  const gcp = '/computeMetadata/v1/instance';
  const cases: {
    cloud: string;
    header?: [string, string];
    paths: Record<string, string>;
    join: { instanceId: string; attestation?: string };
    notice?: [string, string];
    maintenance?: { path: string; answer: string; text: string };
  }[] = [
    {
      cloud: 'aws',
      header: ['x-aws-ec2-metadata-token', 'session'],
      paths: {
        '/latest/meta-data/instance-id': 'i-0abc',
        '/latest/dynamic/instance-identity/document': document,
        '/latest/dynamic/instance-identity/signature': 'c2ln\nbmVk',
      },
      join: { instanceId: 'i-0abc', attestation: `${Buffer.from(document).toString('base64')}.c2lnbmVk` },
      notice: ['/latest/meta-data/spot/instance-action', '{"action":"terminate"}'],
      maintenance: {
        path: '/latest/meta-data/events/maintenance/scheduled',
        answer: awsEvents(['instance-stop']),
        text: 'instance-stop from 21 Jan 2027 09:00:43 GMT',
      },
    },
    {
      cloud: 'azure',
      header: ['metadata', 'true'],
      paths: {
        [azure('vmId')]: '02AAB8A4-74EF',
        [azure('name')]: 'vm-1',
        '/metadata/attested/document?api-version=2020-09-01': '{"encoding": "pkcs7", "signature": "MIIL+\\/w=="}',
        [events]: JSON.stringify({ Events: [event('vm-10', 'Preempt'), event('vm-1', 'Freeze')] }),
      },
      join: { instanceId: '02aab8a4-74ef', attestation: 'MIIL+/w==' },
      notice: [events, JSON.stringify({ Events: [event('vm-1', 'Preempt')] }, null, 2)],
      maintenance: { path: events, answer: azureEvents(['Terminate', 'vm-1', 'Started']), text: 'Terminate from now' },
    },
    {
      cloud: 'gcp',
      header: ['metadata-flavor', 'Google'],
      paths: {
        [`${gcp}/id`]: '4520031799277581759',
        [`${gcp}/preempted`]: 'FALSE',
        [`${gcp}/service-accounts/default/identity?audience=muster-launch:launch0123456789&format=full`]: 'a.b.c',
      },
      join: { instanceId: '4520031799277581759', attestation: 'a.b.c' },
      notice: [`${gcp}/preempted`, 'TRUE'],
      maintenance: {
        path: `${gcp}/maintenance-event`,
        answer: 'TERMINATE_ON_HOST_MAINTENANCE',
        text: 'TERMINATE_ON_HOST_MAINTENANCE',
      },
    },
    {
      cloud: 'oci',
      header: ['authorization', 'Bearer Oracle'],
      paths: { '/opc/v2/instance/id': 'ocid1.instance.oc1..aa' },
      join: { instanceId: 'ocid1.instance.oc1..aa' },
    },
    {
      cloud: 'ovh',
      paths: { '/openstack/latest/meta_data.json': '{"name": "x", "uuid": "d8e02d56-2648"}' },
      join: { instanceId: 'd8e02d56-2648' },
    },
  ];

  function serveMetadata(header: [string, string] | undefined, paths: Record<string, string>, asked: string[] = []) {
    return listen(({ url = '', method, headers }, response) => {
      if (url === '/latest/api/token' && method === 'PUT') return void response.end('session');
      const allowed = !header || headers[header[0]] === header[1];
      response.writeHead(allowed ? (url in paths ? 200 : 404) : 401).end(paths[url]);
      asked.push(url);
    });
  }

  it.each(cases.flatMap(({ maintenance, ...rest }) => (maintenance ? [{ ...rest, ...maintenance }] : [])))(
    "passes on $cloud's notice of maintenance",
    async ({ cloud, header, paths, path, answer, text }) => {
      const metadataAddress = await serveMetadata(header, { ...paths, [path]: answer });
      const { muster, input, node } = await prepare({}, { cloud, provisioner: { metadataAddress } });
      void node.run(input, {});
      const { notices } = await muster.beat({ status: 'ready' });
      expect(noticesOf(cloud, notices)).toMatchObject([{ text, ends: true }]);
    },
  );

  it('gives the id, the proof and the spot notice, and is asked without the proxy', async () => {
    const boots = cases.map(async ({ cloud, header, paths, join, notice }) => {
      const asked: string[] = [];
      const metadataAddress = await serveMetadata(header, paths, asked);
      const { muster, input, node } = await prepare(
        { proxy: { http: 'http://127.0.0.1:9' } },
        { cloud, spot: true, provisioner: { metadataAddress } },
      );
      if (join.attestation) input.pool.bootstrap.attestation = 'required';
      muster.intervalMs = 3_600_000;
      void node.run(input, {});
      await muster.beat({ status: 'ready' });
      expect(muster.joins).toEqual([{ ...join, key: expect.any(String) }]);
      if (!notice) return;
      await waitFor('a poll', () => asked.includes(notice[0]));
      asked.length = 0;
      paths[notice[0]] = notice[1];
      await muster.beat({ preempted: true });
      // Had the first answer passed for a notice, it would not have asked again.
      expect(asked).toContain(notice[0]);
    });
    await Promise.all(boots);
  });

  it("is not needed where cloud-init has recorded the instance's id", async () => {
    const { muster, input, node } = await prepare({}, { cloud: 'aws' });
    mkdirSync(node.path('var/lib/cloud/data'), { recursive: true });
    writeFileSync(node.path('var/lib/cloud/data/instance-id'), 'i-recorded\n');
    void node.run(input, {});
    await muster.beat({ status: 'ready' });
    expect(muster.joins[0]?.instanceId).toBe('i-recorded');
  });
});

it.each([
  [undefined, {}],
  ['{ "auths": { "a": {} } }', { auths: { a: {} } }],
  ['{"auths":{},\n "credHelpers" : { "gcr.io": "gcloud" }}', { auths: {}, credHelpers: { 'gcr.io': 'gcloud' } }],
])("adds the ECR helper to Docker's settings %j", async (before, kept) => {
  const registries = ['111122223333', '444455556666'].map((account) => `${account}.dkr.ecr.us-east-1.amazonaws.com`);
  const node = new Sandbox();
  const path = node.path('root/.docker/config.json');
  mkdirSync(node.path('root/.docker'), { recursive: true });
  if (before) writeFileSync(path, before);
  const input = inputFor({ bootstrap: { mode: 'inline' } });
  input.pool.bootstrap.ecrRegistries = registries;
  expect(await node.run(input)).toBe(0);
  const after = JSON.parse(readFileSync(path, 'utf8'));
  expect(after).toMatchObject(kept);
  for (const registry of registries) expect(after.credHelpers[registry]).toBe('ecr-login');
});
