import type { SimOffer } from './world/cloud.js';
import { createWorld, type Document, MINUTE, type WorldOptions } from './world.js';

const type = (cpu: number, gib: number, price: number, more: SimOffer = {}): SimOffer => ({
  cpu,
  memory: gib * 1024,
  gpu: 0,
  arch: 'amd64',
  prices: { 'on-demand': price, spot: price / 2 },
  ...more,
});

/** One of each kind that a requirement tells apart. */
export const ASSORTED: Record<string, SimOffer> = {
  't3.large': type(2, 8, 0.06, { askedBy: ['t3'] }),
  't3a.large': type(2, 8, 0.05, { askedBy: ['t3a'] }),
  'c7g.large': type(2, 4, 0.07, { arch: 'arm64' }),
  'c7-flex.large': type(2, 4, 0.075),
  'c6.large': type(2, 4, 0.08),
  'm6.large': type(2, 8, 0.1),
  'm4.large': type(2, 8, 0.09, { askedBy: ['m4'] }),
  'c6.2xlarge': type(8, 16, 0.32),
  'r6.2xlarge': type(8, 64, 0.5),
  'c6.metal': type(128, 256, 5, { askedBy: ['metal'] }),
  'g6.xlarge': type(4, 16, 0.8, { gpu: 1, gpuModel: 'nvidia-l4' }),
  'g6e.xlarge': type(4, 32, 1.8, { gpu: 1, gpuModel: 'L40S' }),
};

/** `t0`, `t1` and so on, all of one size, each a cent dearer than the last. */
export function ladder(count: number): Record<string, SimOffer> {
  return Object.fromEntries(Array.from({ length: count }, (_, rank) => [`t${rank}`, type(2, 4, (100 + rank) / 100)]));
}

/** A pool `cpu` with one machine on the provisioner `a`, once the catalog has been read. */
export async function startRequiring(
  machine: Document,
  { offers = ASSORTED, pool = {}, config = {}, ...rest }: Document & Partial<WorldOptions> = {},
) {
  const cpu = { maxNodes: 50, machines: [{ provisioner: 'a', ...machine }], ...pool };
  const world = await createWorld({
    clouds: { a: { offers: structuredClone(offers) } },
    config: { ...config, pools: { cpu, ...config.pools } },
    ...rest,
  });
  await world.run(MINUTE);
  const offerings = async (name = 'cpu') =>
    (await world.call('listOfferings', { pool: name, pageSize: 1000 })).offerings;
  return { world, offerings, types: async () => (await offerings()).map((offering) => offering.type) };
}
