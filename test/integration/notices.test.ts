import { expect, it } from 'vitest';
import { CLOUDS } from '../../src/clouds/registry.js';
import { AWS_REBALANCE, awsEvents, azureEvents } from '../fakes/notices.js';
import { createWorld, HOUR, MINUTE } from '../support/world.js';

const RETIREMENT = ['', awsEvents(['instance-retirement'])];

async function start(cloud = 'aws') {
  const { readNotices } = CLOUDS.find(({ name }) => name === cloud) ?? {};
  const world = await createWorld({
    config: { pools: { cpu: { maxNodes: 3, bootstrap: { busyCheck: 'busy' } } } },
    clouds: { a: { readNotices } },
  });
  await world.grow('cpu', 1);
  const [node] = await world.nodes();
  const agent = world.agentOf(node);
  async function logged() {
    const events = await world.settle(world.muster.host.read((view) => view.events({ direction: 'asc', limit: 1000 })));
    const notices = events.filter(({ type, nodeId }) => type === 'node.notice' && nodeId === node.id);
    return notices.map(({ message }) => message.replace(/^.*?: /, ''));
  }
  async function hear(...answers: string[]) {
    agent.notices = answers;
    await world.run(2 * MINUTE);
  }
  return { world, node, agent, logged, hear };
}

it.each([
  ['aws', ['', '[]'], [], undefined],
  ['aws', ['<html>', '{"Code": 1}', '?'], [], undefined],
  ['aws', [AWS_REBALANCE, ''], ['rebalance recommendation of 2026-10-27T08:22:00Z'], undefined],
  ['aws', ['', awsEvents(['system-reboot'])], ['system-reboot from 21 Jan 2027 09:00:43 GMT'], undefined],
  ['aws', ['', awsEvents(['instance-stop', 'canceled'])], [], undefined],
  ['aws', ['', awsEvents(['instance-stop'])], ['instance-stop from 21 Jan 2027 09:00:43 GMT'], 'maintenance'],
  ['aws', RETIREMENT, ['instance-retirement from 21 Jan 2027 09:00:43 GMT'], 'maintenance'],
  ['azure', ['vm-1', azureEvents(['Terminate', 'vm-10'], ['Preempt', 'vm-1'])], [], undefined],
  ['azure', ['vm-1', azureEvents(['Redeploy', 'vm-1'])], ['Redeploy from Mon, 11 Jan 2027 22:26:58 GMT'], undefined],
  ['azure', ['vm-1', azureEvents(['Terminate', 'vm-1', 'Started'])], ['Terminate from now'], 'maintenance'],
  ['gcp', ['NONE'], [], undefined],
  ['gcp', ['MIGRATE_ON_HOST_MAINTENANCE'], ['MIGRATE_ON_HOST_MAINTENANCE'], undefined],
  ['gcp', ['TERMINATE_ON_HOST_MAINTENANCE\n'], ['TERMINATE_ON_HOST_MAINTENANCE'], 'maintenance'],
  ['ovh', ['TERMINATE_ON_HOST_MAINTENANCE'], [], undefined],
])(
  'on %s, case %# reaches the timeline, and drains the node only if it ends it',
  async (cloud, answers, texts, reason) => {
    const { world, node, logged, hear } = await start(cloud);
    await hear(...answers);
    expect(await logged()).toEqual(texts);
    expect((await world.node(node.id)).reason).toBe(reason);
  },
);

it('logs each notice once, however often it is repeated, and across a restart', async () => {
  const { world, logged, hear } = await start();
  await hear(AWS_REBALANCE);
  await world.restart();
  await hear(AWS_REBALANCE, awsEvents(['system-reboot'], ['system-reboot']));
  expect(await logged()).toEqual([expect.stringMatching(/^rebalance/), expect.stringMatching(/^system-reboot/)]);
});

it('does not log an event of Azure again when it starts', async () => {
  const { logged, hear } = await start('azure');
  await hear('vm-1', azureEvents(['Freeze', 'vm-1']));
  await hear('vm-1', azureEvents(['Freeze', 'vm-1', 'Started']));
  expect(await logged()).toHaveLength(1);
});

it("logs each of GCP's migrations, though they look alike", async () => {
  const { world, logged, hear } = await start('gcp');
  await hear('MIGRATE_ON_HOST_MAINTENANCE');
  await hear('NONE');
  await world.run(HOUR);
  await hear('MIGRATE_ON_HOST_MAINTENANCE');
  expect(await logged()).toHaveLength(2);
});

it('replaces a node that the cloud will end, and lets it finish its work', async () => {
  const { world, node, agent, hear } = await start();
  agent.busy = true;
  await hear(...RETIREMENT);
  await world.run(3 * MINUTE);
  expect(await world.nodes()).toMatchObject([
    { id: node.id, state: 'draining' },
    { state: 'registered', requestId: node.requestId },
  ]);
  agent.busy = false;
  await world.run(3 * MINUTE);
  expect((await world.node(node.id)).state).toBe('terminated');
});

it('does not take back a silent node that returns with such a notice', async () => {
  const { world, node, agent, hear } = await start();
  agent.busy = true;
  await world.run(MINUTE);
  agent.silent = true;
  await world.until('the drain', async () => (await world.node(node.id)).reason === 'unhealthy');
  agent.silent = false;
  await hear(...RETIREMENT);
  expect((await world.node(node.id)).state).toBe('draining');
});
