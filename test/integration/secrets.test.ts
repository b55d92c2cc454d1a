import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { gunzipSync } from 'node:zlib';
import { expect, it, onTestFinished } from 'vitest';
import { startEc2 } from '../fakes/ec2.js';
import { startService } from '../support/service.js';
import { waitFor } from '../support/wait.js';

const CANARIES = {
  DEPOT: 'canary-depot-5d1c9e77',
  KEY: 'canary-secret-key-0b6a42f1-0b6a42f1',
  BATCH: 'canary-batch-token-93e1aa04',
};

const forms = (secret: string) => [secret, btoa(secret).slice(0, -4), Buffer.from(secret).toString('hex')];
const unpack = (data: Buffer) => (data[0] === 0x1f ? gunzipSync(data) : data).toString();

it('lets no canary into a log, error, ledger file, rendering or join-mode user data, and survives kill -9', async () => {
  const ec2 = await startEc2();
  onTestFinished(() => ec2.close());
  // The launches stay open, so their requests are in the ledger when it is searched.
  ec2.model.behaviour.listLagMs = 600_000;
  ec2.model.faults.add({ kind: 'lost-reply', on: 'launch', probability: 1 });
  const on = (provisioner: string, type: string) => ({ maxNodes: 2, machines: [{ provisioner, type }] });
  const leak = 'cat "$MUSTER_CREDENTIALS/depot"; base64 <"$MUSTER_CREDENTIALS/depot"; echo the end; exit 7';
  const service = await startService({
    env: { ...ec2.env, ...CANARIES, MUSTER_LOG_LEVEL: 'debug' },
    config: {
      secretKey: { env: 'KEY' },
      timing: { poll: '500ms', heartbeat: '1s' },
      auth: { tokens: [{ name: 'batch', role: 'scheduler', token: { env: 'BATCH' } }] },
      bootstrap: {
        credentials: { depot: { env: 'DEPOT' } },
        steps: [{ name: 'use', run: 'test -s "$MUSTER_CREDENTIALS/depot"' }],
      },
      provisioners: { aws: ec2.provisioner, local: { cloud: 'local' } },
      pools: {
        good: on('local', 'process'),
        leaky: { ...on('local', 'process'), bootstrap: { steps: [{ name: 'leak', run: leak }] } },
        joining: on('aws', ec2.type),
        inline: { ...on('aws', ec2.type), bootstrap: { mode: 'inline' } },
      },
    },
  });
  onTestFinished(() => service.dispose());
  const seen: string[] = [];
  const request: typeof service.request = async (...args) => {
    const answer = await service.request(...args);
    seen.push(answer.text);
    return answer;
  };

  const annotations = { note: CANARIES.DEPOT };
  for (const pool of ['good', 'leaky', 'joining', 'inline']) {
    await request(
      'POST',
      `/v1/pools/${pool}/scale`,
      { count: 1, names: [pool], annotations },
      { token: CANARIES.BATCH },
    );
  }
  const failure = await waitFor('the failure', async () => (await request('GET', '/v1/nodes/leaky')).body.failure);
  expect(failure).toMatchObject({ step: 'leak', exitCode: 7, output: expect.stringContaining('the end') });
  await waitFor('a registration', async () => (await request('GET', '/v1/nodes/good')).body.state === 'registered');
  await waitFor('both instances', () => ec2.model.liveCount() === 2);

  await request('GET', '/v1/pools', undefined, { token: `${CANARIES.BATCH}x` });
  await request('GET', `/v1/pools/${CANARIES.DEPOT}`);
  await request('POST', '/v1/pools/good/scale', `{"count": ${CANARIES.DEPOT}}`);
  await request('POST', '/v1/join', { instanceId: 'i-1', key: CANARIES.KEY }, { token: CANARIES.DEPOT });
  for (const path of ['/v1/config', '/v1/audit?pageSize=1000', '/v1/diagnostics', '/metrics'])
    await request('GET', path);
  for (const { code, stdout, stderr } of await Promise.all(
    ['joining', 'inline'].map((pool) => service.cli('render', pool, '--config', service.configFile)),
  )) {
    expect([code, stdout]).toEqual([0, expect.stringContaining('#cloud-config')]);
    seen.push(stdout, stderr);
  }

  await service.kill();
  const state = join(service.dir, '.muster');
  const files = readdirSync(state).filter((name) => name.startsWith('ledger.db'));
  const ledger = files.map((name) => readFileSync(join(state, name), 'latin1')).join();
  const userData = (pool: string) => unpack(ec2.model.live(['muster-pool', pool])[0].userData);
  const places = { ledger, log: service.output(), answers: seen.join(), userData: userData('joining') };
  const secrets = [...Object.values(CANARIES), service.token, ec2.env.FAKE_EC2_SECRET].flatMap(forms);
  for (const [place, text] of Object.entries(places))
    expect([place, secrets.filter((form) => text.includes(form))]).toEqual([place, []]);
  // The same search finds what is meant to be there.
  expect(secrets.some((form) => userData('inline').includes(form))).toBe(true);
  expect(ledger).toContain('the end');

  await service.restart();
  const { instanceId, heartbeatAt } = (await request('GET', '/v1/nodes/good')).body;
  const later = await waitFor('the local node to be heard again', async () => {
    const { body } = await request('GET', '/v1/nodes/good');
    return body.heartbeatAt !== heartbeatAt && body;
  });
  expect(later).toMatchObject({ state: 'registered', instanceId });
}, 240_000);
