import { setTimeout as sleep } from 'node:timers/promises';
import { expect, it, onTestFinished } from 'vitest';
import { startEc2 } from '../fakes/ec2.js';
import { Dice } from '../simulation/dice.js';
import { startService } from '../support/service.js';
import { waitFor } from '../support/wait.js';

const LAG_MS = 2000;

it('grants 25 of 300 requests, and EC2 never holds more, under slow and lost replies, lag and kill -9', async () => {
  const ec2 = await startEc2({
    rateLimits: true,
    callMs: 20,
    deleteMs: 300,
    listLagMs: LAG_MS,
    lookupLagMs: LAG_MS,
    pageSize: 7,
  });
  onTestFinished(() => ec2.close());
  const { model } = ec2;
  // With too little stock in the first zone, there must be a second launch, so both faults fire.
  model.setStock(10, { zone: 'us-east-1a' });
  model.faults.add({ kind: 'lost-reply', on: 'launch' }, { kind: 'slow', on: 'launch', ms: 1000 });
  model.faults.add({ kind: 'lost-reply', on: 'remove' });
  let missed = 0;
  const list = model.list.bind(model);
  model.list = (query) => {
    const page = list(query);
    missed += model.live().filter(({ createdAt }) => Date.now() < createdAt + LAG_MS).length;
    return page;
  };

  const service = await startService({
    env: ec2.env,
    config: {
      timing: { poll: '300ms', callTimeout: '5s', settle: '3s' },
      provisioners: { aws: ec2.provisioner },
      pools: { cpu: { maxNodes: 25, registerOn: 'running', machines: [{ provisioner: 'aws', type: ec2.type }] } },
    },
  });
  onTestFinished(() => service.dispose());

  const scale = (key: string) =>
    waitFor(
      `an answer to ${key}`,
      () =>
        service
          .request('POST', '/v1/pools/cpu/scale', { count: 1 }, { headers: { 'idempotency-key': key } })
          .catch(() => sleep(1000))
          .then((answer) => answer?.status !== 503 && answer),
      200_000,
    );

  const dice = new Dice('burst');
  async function killRepeatedly() {
    // Once in the burst, once while a launch's reply is on its way, and once at any time.
    const moments = [
      () => Promise.race(pending),
      () => waitFor('the slow launch', () => model.faults.fired.slow),
      () => sleep(dice.int(0, 1500)),
    ];
    for (const moment of moments) {
      await moment();
      await service.kill();
      await service.restart();
    }
  }

  const pending = Array.from({ length: 300 }, (_, index) => scale(`key-${index}`));
  const [answers] = await Promise.all([Promise.all(pending), killRepeatedly()]);
  const granted = answers.filter(({ status }) => status === 202);
  expect(granted.map(({ body }) => body.granted)).toEqual(Array(25).fill(1));
  expect(answers.filter(({ status, body }) => status === 409 && body.code === 'cap_reached')).toHaveLength(275);

  await waitFor(
    '25 registered nodes',
    async () => (await service.request('GET', '/v1/pools/cpu')).body.counts.registered === 25,
  );
  const { nodes } = (await service.request('GET', '/v1/nodes')).body;
  const sorted = (items: Record<string, string>[], key: string) => items.map((item) => item[key]).sort();
  expect(sorted(nodes, 'id')).toEqual(
    sorted(
      granted.map(({ body }) => body.nodes[0]),
      'id',
    ),
  );
  expect(sorted(nodes, 'instanceId')).toEqual(
    model
      .live()
      .map(({ id }) => id)
      .sort(),
  );

  // A replacement has to wait for its slot.
  await service.request('DELETE', `/v1/nodes/${nodes[0].id}?replace=true`);
  await waitFor('the replacement', async () => model.all.length === 26 && missed > 0);

  expect(await service.cli('scale', 'cpu', '--to', '0', '--wait')).toMatchObject({ code: 0 });
  expect({ live: model.liveCount(), peak: model.peak(), ever: model.all.length }).toEqual({
    live: 0,
    peak: 25,
    ever: 26,
  });
  expect(ec2.leftovers()).toEqual([]);

  expect(model.faults.fired).toMatchObject({ slow: 1, 'lost-reply': 2 });
  expect(missed, 'instances that a listing missed').toBeGreaterThan(0);
  expect(service.output().match(/Muster is serving/g)).toHaveLength(4);
}, 240_000);
