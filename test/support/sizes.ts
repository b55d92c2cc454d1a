import type { Caller } from '../../src/service/muster.js';
import type { SimCloudOptions } from './world/cloud.js';
import { createWorld, type Document, MINUTE } from './world.js';

/** `c2` to `c32`, with 4Gi and 5 cents an hour for each CPU. Spot costs a third. */
export const SIZES: SimCloudOptions['offers'] = Object.fromEntries(
  [2, 4, 8, 16, 32].map((cpu) => [
    `c${cpu}`,
    { cpu, memory: cpu * 4096, gpu: 0, arch: 'amd64', costPerHour: cpu / 20, prices: { spot: cpu / 60 } },
  ]),
);

/** One pool, `batch`, that may buy any of those. */
export async function sizedWorld(keys: Document = {}, offers = SIZES, bootMs = MINUTE) {
  const batch = {
    maxNodes: 20,
    busyFrom: 'claims',
    unhealthyAfter: '1h',
    machines: [{ provisioner: 'a', require: {} }],
    ...keys,
  };
  const timing = { poll: '2m', heartbeat: '5m', lease: '15m' };
  const world = await createWorld({ clouds: { a: { offers, bootMs } }, config: { timing, pools: { batch } } });
  await world.run(MINUTE);

  const put = (tasks: Document[], more: Document = {}, caller?: Caller) =>
    world.call(
      'putDemand',
      { source: 'ci', ttl: '7d', tasks: tasks.map((task) => ({ memory: '1Gi', cpu: 1, ...task })), ...more },
      caller,
    );

  /** Lists one task, waits for its node and claims it, as a scheduler does. Returns the node's id. */
  async function start({ id, movable, preemptible, ...needs }: Document) {
    const node = (await put([{ id, preemptible, ...needs }])).assignments[0]?.node as string;
    await world.until('its node', async () => (await world.node(node)).state === 'registered');
    await world.call('claimNode', { id: node, claim: id, memory: '1Gi', movable, ...needs });
    return node;
  }

  const types = async (state?: 'registered' | 'draining') => (await world.nodes({ state })).map(({ type }) => type);
  return { world, put, start, types };
}
