import type { Offer, PlanInput, Task } from '../../src/model/planner/types.js';

/** Seeded draws (mulberry32). */
class Dice {
  constructor(private state: number) {}

  fraction(): number {
    this.state = (this.state + 0x6d2b79f5) | 0;
    let mixed = Math.imul(this.state ^ (this.state >>> 15), this.state | 1);
    mixed ^= mixed + Math.imul(mixed ^ (mixed >>> 7), mixed | 61);
    return ((mixed ^ (mixed >>> 14)) >>> 0) / 2 ** 32;
  }

  between(low: number, high: number): number {
    return low + Math.floor(this.fraction() * (high - low + 1));
  }

  chance(odds: number): boolean {
    return this.fraction() < odds;
  }

  pick<T>(...choices: T[]): T {
    return choices[this.between(0, choices.length - 1)] as T;
  }
}

type Catalog = Pick<PlanInput, 'offers' | 'room'>;

/** Pools priced like a cloud's families, give or take a fifth, some with spot, GPUs, labels, caps or idle nodes. */
function catalog(dice: Dice, pools: number, sizes: number[], maxNodes: () => number): Catalog {
  const offers: Offer[] = [];
  const room: Record<string, number> = {};
  for (let index = 0; index < pools; index++) {
    const pool = `p${index}`;
    const cpu = dice.pick(...sizes);
    const gib = cpu * dice.pick(2, 4, 8);
    const gpu = dice.chance(0.2) ? dice.pick(1, 2, 4) : 0;
    const price = Math.round((cpu * 32_000 + gib * 4200 + gpu * 500_000) * (0.8 + 0.4 * dice.fraction()));
    const reserved = dice.pick(0, 0, 0.5);
    const disk = dice.chance(0.3) ? cpu * 25 * 1024 : undefined;
    const base = {
      pool,
      labels: { zone: dice.pick('a', 'b') },
      capacity: { cpu: cpu - reserved, memory: (gib - 2 * reserved) * 1024, gpu, disk },
    };
    const cap = `pools.${pool}.maxNodes`;
    room[cap] = maxNodes();
    const forSale = (market: Offer['market'], cost: number): Offer => ({
      ...base,
      market,
      price: cost,
      charges: { [cap]: 1, nodes: 1, cost, [`cpus${index % 2}`]: cpu },
    });
    offers.push(forSale('on-demand', price));
    if (dice.chance(0.35)) offers.push(forSale('spot', Math.round(price * (0.3 + 0.4 * dice.fraction()))));
    if (dice.chance(0.12)) offers.push({ ...base, market: 'on-demand', price, existing: dice.between(1, 3) });
  }
  return { offers, room };
}

function task(dice: Dice, count: number, cpu: number): Task {
  return {
    source: dice.pick('a', 'b'),
    count,
    cpu,
    memory: Math.round(cpu * (1 + 6 * dice.fraction() ** 2) * 1024),
    disk: dice.chance(0.2) ? dice.between(10, 150) * 1024 : 0,
    gpu: dice.chance(0.1) ? 1 : 0,
    labels: dice.chance(0.15) ? { zone: dice.pick('a', 'b') } : undefined,
    preemptible: dice.chance(0.4),
  };
}

export const FAMILIES = ['short queue', 'long queue', 'all different', 'tight caps', 'gangs'] as const;

/** A case small enough to solve exactly. The seed also chooses its family. */
export function smallCase(seed: number): PlanInput {
  const dice = new Dice(seed);
  const family = FAMILIES[seed % FAMILIES.length];
  const tight = family === 'tight caps';
  const { offers: all, room } = catalog(dice, dice.between(4, 9), [4, 8, 12, 16, 16, 24], () =>
    tight || dice.chance(0.2) ? dice.between(2, 15) : 1000,
  );
  const groups = family === 'all different' ? dice.between(12, 16) : dice.between(4, 8);
  const most = { 'short queue': 8, 'long queue': 300, 'all different': 1, 'tight caps': 25, gangs: 20 }[
    family ?? 'gangs'
  ];
  const tasks = Array.from({ length: groups }, (_, index) => ({
    ...task(dice, dice.between(1, most), dice.pick(2, 2, 2.5, 3, 4, 4, 5, 6, 7, 8, 12)),
    gang: family === 'gangs' && index < 2,
  }));
  const cpus = tasks.reduce((sum, { count, cpu }) => sum + count * cpu, 0);
  // Idle nodes must leave something to buy.
  const offers = all.filter(({ existing = 0, capacity }) => existing * capacity.cpu <= cpus / 4);
  if (!tight) return { tasks, offers, room };
  const shared = dice.pick<Record<string, number>>(
    { nodes: Math.ceil(cpus / dice.between(10, 20)) },
    { cpus0: Math.ceil(cpus / 3), cpus1: cpus },
    { cost: Math.round(cpus * dice.between(40_000, 80_000)) },
  );
  return { tasks, offers, room: { ...room, ...shared } };
}

/** So many tasks of so many shapes, over 200 pools of at most `maxNodes` each. */
export function largeCase(tasks: number, shapes: number, maxNodes: number): PlanInput {
  const dice = new Dice(shapes);
  return {
    ...catalog(dice, 200, [2, 4, 8, 16, 32, 48, 64, 96], () => maxNodes),
    tasks: Array.from({ length: shapes }, () => task(dice, tasks / shapes, dice.between(250, 12_000) / 1000)),
  };
}
