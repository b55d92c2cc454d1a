import { MusterError } from '../../src/model/errors.js';
import type { Muster } from '../../src/service/muster.js';
import type { Input, OperationName } from '../../src/service/operations/index.js';
import type { Fault, ModelInstance } from '../fakes/model.js';
import { ADMIN, type Document, MINUTE, SECOND, type World } from '../support/world.js';
import type { Dice } from './dice.js';
import type { Promises } from './promises.js';
import { LATEST_ARRIVAL_MS } from './scenario.js';

export interface Stage {
  world: World;
  dice: Dice;
  promises: Promises;
  /** How often each thing really happened. */
  count(what: string): void;
}

export type Actor = (stage: Stage) => unknown;

/** Sends without waiting. A refusal is an answer; anything else that is thrown is a bug. */
export function send<T>(
  { world }: Stage,
  request: (muster: Muster) => Promise<T>,
  acknowledged: (answer: T) => void = () => {},
) {
  world.viaNetwork(request).then(acknowledged, (error) => error instanceof MusterError || world.fail(error));
}

function ask<N extends OperationName>(
  stage: Stage,
  name: N,
  input: Input<N>,
  acknowledged?: (answer: Document) => void,
) {
  send(
    stage,
    (muster) => muster.call(name, ADMIN, input),
    (answer) => {
      stage.count(name);
      acknowledged?.(answer);
    },
  );
}

const anyPool = ({ world, dice }: Stage) => dice.pick(Object.keys(world.config.pools));
const anyCloud = ({ world, dice }: Stage) => dice.pick(Object.values(world.clouds));
const anyNode = ({ promises, dice }: Stage) => dice.pick(promises.slots)?.id ?? 'none';
const anyReplica = ({ world, dice }: Stage) => dice.pick(world.replicas);
const anyAgent = ({ world, dice }: Stage) =>
  dice.pick([...world.agents.values()].filter(({ instance }) => instance.state === 'running'));

function scale(stage: Stage) {
  const { dice, promises } = stage;
  const count = dice.int(1, 4);
  const names = Array.from({ length: count }, (_, index) => `n${dice.int(0, 2)}-${index}`);
  const extra = dice.pick([{}, {}, {}, { gang: true }, { allOrNothing: true }, { ttl: '1m' }, { names }]);
  ask(stage, 'scale', { pool: anyPool(stage), count, ...extra }, ({ id, limitedBy }) => {
    promises.acknowledged.add(id);
    if (limitedBy) stage.count(`limited by ${limitedBy.replace(/\..*\./, '.')}`);
  });
}

export function randomTasks(dice: Dice, most: number) {
  return Array.from({ length: dice.int(0, most) }, () => ({
    count: dice.int(1, 4),
    cpu: dice.pick([1, 2, 6]),
    memory: '1Gi',
    gpu: dice.pick([0, 0, 0, 1]),
    labels: dice.pick([undefined, undefined, undefined, { rack: 'r1' }]),
    preemptible: dice.chance(0.5),
    gang: dice.chance(0.2),
  }));
}

function pauseOrResume(stage: Stage) {
  const { dice, world } = stage;
  const scope = dice.pick([{}, {}, { pool: anyPool(stage) }, { provisioner: dice.pick(Object.keys(world.clouds)) }]);
  ask(stage, dice.pick(['pause', 'resume', 'resume']), scope);
}

/** Lowers or raises one of the caps that the configuration has. */
function moveCap({ world, dice }: Stage) {
  const { limits, pools, provisioners } = world.config;
  const holder = dice.pick<Document>([limits, ...Object.values(pools), ...Object.values(provisioners)]);
  if (holder.maxGpus !== undefined) holder.maxGpus = dice.int(0, 4);
  if (holder.maxCostPerHour !== undefined) holder.maxCostPerHour = dice.int(4, 30) / 10;
}

function claim(stage: Stage) {
  const { claims, slots } = stage.promises;
  const registered = stage.dice.pick(slots.filter(({ state }) => state === 'registered'));
  const id = registered && stage.dice.chance(0.7) ? registered.id : anyNode(stage);
  const name = `job-${stage.dice.int(0, 1e9)}`;
  ask(stage, 'claimNode', { id, claim: name }, () => claims.set(id, new Set([...(claims.get(id) ?? []), name])));
}

/** Work lands on a node that has not yet learned of its drain, without Muster's knowing. */
function work(stage: Stage) {
  const agent = anyAgent(stage);
  const [node] = stage.promises.rows('select state, "hasBusyCheck" from nodes where id = ?', agent?.nodeId ?? '');
  // A node whose boot fails never starts its worker.
  if (!agent || agent.failingStep || !node?.hasBusyCheck) return;
  agent.busy = !agent.busy && agent.drain === 0 && (node.state === 'registered' || node.state === 'draining');
  stage.count('work');
}

/** Plays the scheduler that sees each instance come up, in the pools that wait for its word. */
export function registerAsScheduler(stage: Stage) {
  const { world } = stage;
  const report = (instance: ModelInstance) => {
    const { id, state, runningAt } = instance;
    const node = stage.promises.slots.find(({ instanceId }) => instanceId === id);
    if ((state !== 'starting' && state !== 'running') || (node && node.state !== 'pending')) return;
    // A node whose boot fails never starts its worker.
    if (world.agents.get(id)?.failingStep) return;
    if (world.clock.now() >= runningAt) ask(stage, 'registerNode', { id });
    world.clock.after(4 * SECOND, () => report(instance));
  };
  for (const { model } of Object.values(world.clouds)) {
    model.onLaunch((instance) => {
      if (world.config.pools[instance.tags['muster-pool']].registerOn === 'scheduler') report(instance);
    });
  }
}

export const CALLERS: Actor[] = [
  ...[scale, scale, scale, scale, claim, claim, claim, work, work, work],
  (stage) => ask(stage, 'setSize', { pool: anyPool(stage), desired: stage.dice.int(0, 9) }),
  (stage) => ask(stage, 'setSize', { pool: anyPool(stage), desired: 0 }),
  (stage) => ask(stage, stage.dice.pick(['drainNode', 'undrainNode']), { id: anyNode(stage) }),
  (stage) => {
    const id = stage.dice.pick([anyNode(stage), ...stage.promises.claims.keys()]);
    const force = stage.dice.chance(0.3);
    if (force) stage.promises.forced.add(id);
    ask(stage, 'deleteNode', { id, force, replace: stage.dice.chance(0.3) });
  },
  (stage) => {
    const id = stage.dice.pick([...stage.promises.claims.keys()]);
    const held = stage.promises.claims.get(id) ?? new Set();
    for (const name of held) ask(stage, 'releaseClaim', { id, claim: name });
    held.clear();
  },
  (stage) =>
    ask(stage, 'putDemand', { source: stage.dice.pick(['x', 'y']), ttl: '1m', tasks: randomTasks(stage.dice, 2) }),
  pauseOrResume,
  (stage) => {
    const { world, dice } = stage;
    const pool = world.config.pools[anyPool(stage)];
    const provisioner = dice.pick(Object.values<Document>(world.config.provisioners));
    dice.pick([
      () => (pool.maxNodes = dice.int(1, 8)),
      () => (provisioner.image = `v${dice.int(0, 9)}`),
      () => pool.machines.reverse(),
      () => moveCap(stage),
    ])();
    ask(stage, 'reloadConfig', {});
  },
];

export function launchFault({ dice }: Stage): Fault {
  const kind = dice.pick(['lost-reply', 'lost-reply', 'late', 'slow', 'fail'] as const);
  return {
    kind,
    on: 'launch',
    times: dice.int(1, 3),
    ms: kind === 'late' ? dice.int(0, LATEST_ARRIVAL_MS) : dice.int(0, 20 * SECOND),
  };
}

export function crash(stage: Stage) {
  const replica = anyReplica(stage);
  const when = stage.dice.pick(['crash now', 'crash before', 'crash after'] as const);
  if (when === 'crash now') replica?.crash();
  else if (replica) replica.mishap = when;
  stage.count(when);
}

function onInstance(
  what: string,
  act: (stage: Stage, model: ReturnType<typeof anyCloud>['model'], id: string) => unknown,
): Actor {
  return (stage) => {
    const { model } = anyCloud(stage);
    const instance = stage.dice.pick(model.live());
    if (!instance) return;
    act(stage, model, instance.id);
    stage.count(what);
  };
}

export const MISHAPS: Actor[] = [
  ...[crash, crash],
  ...Array<Actor>(3).fill((stage) => anyCloud(stage).model.faults.add(launchFault(stage))),
  (stage) => {
    const { dice } = stage;
    const kind = dice.pick(['fail', 'throttle', 'auth', 'lost-reply', 'slow'] as const);
    const on = dice.pick(['launch', 'poll', 'list', 'list', 'describe', 'remove', 'catalog'] as const);
    anyCloud(stage).model.faults.add({
      kind,
      on,
      times: dice.int(1, 6),
      skip: dice.int(0, 1),
      ms: dice.int(0, 20 * SECOND),
      retryAfterMs: dice.pick([undefined, 5000]),
    });
  },
  (stage) => {
    // Soon after a commit, so that it often strikes in the middle of some work.
    const replica = anyReplica(stage);
    scale(stage);
    stage.world.clock.after(stage.dice.int(1, 3), () => replica?.freeze(stage.dice.int(SECOND, MINUTE)));
    stage.count('freeze');
  },
  (stage) => {
    const replica = anyReplica(stage);
    if (!replica) return;
    replica.clock.offset = stage.dice.int(-2 * MINUTE, 4 * MINUTE);
    stage.promises.timers.noteClock(replica.clock.offset);
    stage.count('clock jump');
  },
  (stage) => {
    const replica = anyReplica(stage);
    if (replica) replica.mishap = 'lose the reply';
    stage.count('lost commit reply');
  },
  ({ world, dice, count }) => {
    world.database.down = true;
    world.clock.after(dice.int(100, 20 * SECOND), () => (world.database.down = false));
    count('database outage');
  },
  (stage) => {
    const { dice } = stage;
    anyCloud(stage).model[dice.pick(['setStock', 'setQuota'] as const)](dice.pick([0, 1, 3, 99]), {
      zone: dice.pick(['z1', 'z2']),
    });
    stage.count('stockout');
  },
  onInstance('preemption', (_, model, id) => model.preempt(id)),
  onInstance('deletion by hand', (_, model, id) => model.remove(id)),
  onInstance('halt', ({ dice }, model, id) =>
    dice.chance(0.5) ? model.stop(id) : model.fail(id, dice.pick(['NoCapacity', undefined])),
  ),
  (stage) => {
    const agent = anyAgent(stage);
    if (agent) agent[stage.dice.pick(['silent', 'noticeGiven'] as const)] = true;
  },
  (stage) => {
    const [meta] = stage.promises.rows("select value from meta where key = 'ledgerId'");
    const ledger = stage.dice.pick([meta.value, 'another']);
    const tags = {
      'muster-cluster': 'muster',
      'muster-ledger': ledger,
      'muster-pool': anyPool(stage),
      'muster-launch': 'planted',
    };
    const { instances } = anyCloud(stage).model.launch({ zone: 'z1', type: 'small', market: 'spot', tags });
    for (const instance of instances) stage.promises.planted.add(instance);
    stage.count('orphan');
  },
];
