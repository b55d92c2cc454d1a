import { slurm } from '../../src/integrations/slurm/definition.js';
import { webhooks } from '../../src/integrations/webhooks/definition.js';
import type { SimCloudOptions } from '../support/world/cloud.js';
import type { Document, WorldOptions } from '../support/world.js';
import type { Dice } from './dice.js';

export const CANARY = 'canary-credential-7c1f0e9a';
export const HOOK_KEY = `whsec_${btoa('the key that signs the webhooks')}`;

const TOKENS = [
  { name: 'root', role: 'admin' },
  { name: 'ann', role: 'scheduler' },
  ...['cpu', 'gpu', 'hpc'].map((pool) => ({ name: `only-${pool}`, role: 'scheduler', pools: [pool] })),
];

export const tokenOf = (caller: string) => `the-bearer-token-of-the-caller-${caller}`;
export const callersOf = (pool: string | undefined) => ['root', 'ann', ...(pool ? [`only-${pool}`] : [])];

const variableOf = (caller: string) => `TOKEN_${caller.replace('-', '_').toUpperCase()}`;
const ENV = {
  DEPOT: CANARY,
  HOOK_KEY,
  ...Object.fromEntries(TOKENS.map(({ name }) => [variableOf(name), tokenOf(name)])),
};

function authFor(pools: Document) {
  const tokens = TOKENS.filter((token) => !('pools' in token) || token.pools.every((pool) => pool in pools));
  return { tokens: tokens.map((token) => ({ ...token, token: { env: variableOf(token.name) } })) };
}

/** The promises assume that no call arrives later than `callTimeout`, and that no listing lags more than `settle`. */
export const LATEST_ARRIVAL_MS = 7000;
export const LONGEST_LAG_MS = 28_000;
const TIMING = {
  poll: '30s',
  callTimeout: '8s',
  settle: '30s',
  heartbeat: '30s',
  lease: '24s',
  orphanGrace: '40s',
  bench: '30s',
};

/** Machines name `small` and `large`, and may resize them. Requirements buy the others, and spread over the twins. */
export const OFFERS: Record<string, { cpu: number; memory: number; gpu: number; costPerHour: number }> = {
  small: { cpu: 2, memory: 4096, gpu: 0, costPerHour: 0.1 },
  'r.twin1': { cpu: 2, memory: 4096, gpu: 0, costPerHour: 0.1 },
  'r.twin2': { cpu: 4, memory: 4096, gpu: 0, costPerHour: 0.11 },
  'r.medium': { cpu: 6, memory: 8192, gpu: 0, costPerHour: 0.2 },
  'r.gpu': { cpu: 8, memory: 16_384, gpu: 1, costPerHour: 0.35 },
  large: { cpu: 8, memory: 16_384, gpu: 1, costPerHour: 0.35 },
};

const KINDS: SimCloudOptions[] = [
  { zonalKeys: true },
  { operationMs: 4000 },
  { replay: 'while-alive', maxBatch: 1 },
  { replay: 'while-alive', maxBatch: 1, operationMs: 4000 },
  { replay: 'never', maxBatch: 1 },
];

function cloud(dice: Dice): SimCloudOptions {
  return {
    ...dice.pick(KINDS),
    callMs: dice.int(10, 900),
    bootMs: dice.int(1000, 15_000),
    deleteMs: dice.int(0, 10_000),
    lingerMs: dice.pick([0, 20_000]),
    listLagMs: dice.pick([0, dice.int(0, LONGEST_LAG_MS)]),
    lookupLagMs: dice.pick([0, dice.int(0, LONGEST_LAG_MS)]),
    pageSize: dice.int(3, 20),
    offers: Object.fromEntries(Object.entries(OFFERS).map(([type, offer]) => [type, { ...offer, arch: 'amd64' }])),
  };
}

function sometimes(dice: Dice, probability: number, keys: Document) {
  return dice.chance(probability) ? keys : {};
}

export function randomRequirement(dice: Dice): Document {
  const gpu = dice.pick([undefined, { max: 1 }]);
  return { cpu: { min: dice.pick([1, 2, 4]) }, memory: { min: '1Gi' }, types: ['r.*'], ...(gpu && { gpu }) };
}

function pool(dice: Dice, provisioners: string[]): Document {
  const machine = () => ({
    provisioner: dice.pick(provisioners),
    ...(dice.chance(0.3) ? { require: randomRequirement(dice) } : { type: dice.pick(['small', 'large']) }),
    market: dice.pick(['spot', 'on-demand', 'spot', 'on-demand', ['spot', 'on-demand']]),
  });
  const bootstrap = {
    ...sometimes(dice, 0.5, { busyCheck: 'busy' }),
    ...sometimes(dice, 0.2, { onDrain: 'copy' }),
    ...sometimes(dice, 0.2, { batch: false }),
  };
  return {
    maxNodes: dice.int(2, 8),
    machines: Array.from({ length: dice.int(1, 3) }, machine),
    registrationTimeout: '80s',
    unhealthyAfter: '100s',
    busyFrom: 'claims',
    bootstrap,
    ...sometimes(dice, 0.2, { minNodes: 1 }),
    ...sometimes(dice, 0.2, { minIdle: 1 }),
    ...sometimes(dice, 0.3, { idleTimeout: '90s' }),
    ...sometimes(dice, 0.3, { maxCostPerHour: dice.int(8, 20) / 10 }),
    ...sometimes(dice, 0.3, { strategy: 'cheapest' }),
    ...sometimes(dice, 0.4, { onDrift: 'replace' }),
    ...sometimes(dice, 0.25, { maxAge: dice.pick(['70s', '2m']) }),
    ...sometimes(dice, 0.35, { drainTimeout: dice.pick(['10s', '45s']) }),
    ...sometimes(dice, 0.25, { disruptionBudget: 2 }),
    ...sometimes(dice, 0.3, { labels: { rack: 'r1' } }),
    ...sometimes(dice, 0.2, { registerOn: dice.pick(['running', 'scheduler']) }),
    ...sometimes(dice, 0.15, { bootstrap: { mode: 'inline' }, registerOn: dice.pick(['running', 'scheduler']) }),
  };
}

export function randomWorld(seed: number, dice: Dice): WorldOptions {
  const names = ['a', 'b'].slice(0, dice.int(1, 2));
  const provisioner = () => ({
    zones: ['z1', 'z2'].slice(0, dice.int(1, 2)),
    ...sometimes(dice, 0.25, { maxCpus: dice.int(12, 40) }),
    ...sometimes(dice, 0.3, { maxGpus: dice.int(1, 3) }),
    ...sometimes(dice, 0.15, { maxNodes: dice.int(3, 8) }),
  });
  const { machines, maxNodes, registrationTimeout } = pool(dice, names);
  const hpc = { machines, maxNodes, registrationTimeout, slurm: { nodes: 's[1-6]' } };
  const pools = { cpu: pool(dice, names), ...dice.pick([{}, { gpu: pool(dice, names) }, { hpc }]) };
  return {
    seed,
    replicas: dice.pick([1, 2, 2, 3]),
    env: ENV,
    integrations: [webhooks, slurm],
    clouds: Object.fromEntries(names.map((name) => [name, cloud(dice)])),
    config: {
      timing: TIMING,
      webhooks: {
        ci: { kind: 'standard', pool: 'cpu', secret: { env: 'HOOK_KEY' } },
        alerts: { kind: 'alertmanager', pool: 'cpu', secret: { env: 'HOOK_KEY' }, ttl: '1m' },
      },
      bootstrap: { credentials: { depot: { env: 'DEPOT' } } },
      limits: {
        ...sometimes(dice, 0.4, { maxNodes: dice.int(4, 10) }),
        ...sometimes(dice, 0.2, { maxCostPerHour: dice.int(15, 30) / 10 }),
      },
      provisioners: Object.fromEntries(names.map((name) => [name, provisioner()])),
      auth: authFor(pools),
      pools,
    },
  };
}

/** As `randomWorld`, with pools that consolidate, and that each sell both sizes. */
export function workWorld(seed: number, dice: Dice): WorldOptions {
  const options = randomWorld(seed, dice);
  for (const pool of Object.values<Document>(options.config.pools).filter(({ slurm }) => !slurm)) {
    const [{ provisioner }] = pool.machines;
    const market = dice.pick(['on-demand', ['spot', 'on-demand']]);
    const both = ['small', 'large'].map((type) => ({ provisioner, type, market }));
    const machines = dice.pick([both, [{ provisioner, market, require: { gpu: { min: 0 } } }]]);
    Object.assign(pool, { machines, consolidate: true, maxNodes: dice.int(4, 12), disruptionBudget: dice.int(1, 3) });
  }
  return options;
}

/** One pool of 25 on a cloud like EC2. */
export function burstWorld(seed: number, dice: Dice): WorldOptions {
  return {
    seed,
    env: ENV,
    clouds: {
      a: {
        ...cloud(dice),
        zonalKeys: true,
        replay: 'safe',
        maxBatch: 1000,
        operationMs: 0,
        listLagMs: dice.int(5000, LONGEST_LAG_MS),
      },
    },
    config: {
      timing: TIMING,
      bootstrap: { credentials: { depot: { env: 'DEPOT' } } },
      auth: authFor({ cpu: {} }),
      pools: { cpu: { maxNodes: 25 } },
    },
  };
}
