// Three teams share two pools across the end of a month. Caps, budgets and the chargeback are held to the clouds' record.
import assert from 'node:assert/strict';
import type { Caller } from '../../src/service/muster.js';
import type { Input, OperationName, Output } from '../../src/service/operations/index.js';
import type { ModelInstance } from '../fakes/model.js';
import { type Document, HOUR, MINUTE, SECOND, type WorldOptions } from '../support/world.js';
import { crash, launchFault } from './actors.js';
import type { Dice } from './dice.js';
import { respawn } from './recovery.js';
import { CANARY, OFFERS } from './scenario.js';
import { type Stage, send } from './stage.js';

const TEAMS = ['red', 'green', 'blue'];
/** The simulation starts as 2030 does in UTC. These zones are that many hours behind. */
const ZONES: Document = { 'Atlantic/Cape_Verde': 1, 'America/Noronha': 2 };
/** After a crash or a cloud's fault, Muster may learn of a launch or a deletion this late. */
const LATE_MS = 4 * MINUTE;
/** A VM that vanishes between two listings is charged until its agent has been silent for `unhealthyAfter`. */
const VANISHED_MS = 11 * MINUTE;

export function teamsWorld(seed: number, dice: Dice): WorldOptions {
  const budget = (most: number) => ({
    amount: dice.int(2, most) / 10,
    whenSpent: dice.pick(['terminate', 'terminate', 'drain']),
    reserve: '6m',
  });
  const team = () => ({
    ...dice.pick([
      { maxNodes: dice.int(1, 4) },
      { maxCpus: dice.int(2, 16) },
      { maxGpus: 1 },
      { maxCostPerHour: 0.45 },
    ]),
    ...(dice.chance(0.8) && { budget: budget(6) }),
  });
  const cloud = () => ({ ...dice.pick([{}, { operationMs: 4000 }]), callMs: dice.int(10, 900), offers: OFFERS });
  const pool = (type: string) => ({
    maxNodes: dice.int(3, 10),
    busyFrom: 'claims',
    machines: ['a', 'b'].map((provisioner) => ({ provisioner, type })),
    ...dice.pick([{}, { idleTimeout: '10m' }, { minNodes: 1 }, { minNodes: 1, idleTimeout: '10m' }, { minIdle: 1 }]),
    consolidate: dice.chance(0.3),
  });
  return {
    seed,
    replicas: dice.int(1, 2),
    env: { DEPOT: CANARY },
    clouds: { a: cloud(), b: cloud() },
    config: {
      timeZone: dice.pick(Object.keys(ZONES)),
      timing: { poll: '2m', callTimeout: '8s', settle: '1m', heartbeat: '3m', lease: '1m' },
      bootstrap: { credentials: { depot: { env: 'DEPOT' } } },
      limits: dice.chance(0.3) ? { budget: budget(20) } : {},
      teams: Object.fromEntries(TEAMS.map((name) => [name, team()])),
      pools: { cpu: pool('small'), gpu: pool('large') },
    },
  };
}

/** One VM, as its cloud bills it: from when it was made until its deletion began. A change of team splits it in two. */
interface Bill {
  instance: ModelInstance;
  team: string;
  start: number;
  end(): number;
}

function owed(bills: Bill[], from: number, to: number, slackOf = (_: Bill) => [0, 0]) {
  return bills.reduce((sum, bill) => {
    const [early, late] = slackOf(bill);
    const span = Math.min(to, bill.end() + late) - Math.max(from, bill.start - early);
    return sum + (Math.max(0, span) * OFFERS[bill.instance.type].costPerHour) / HOUR;
  }, 0);
}

function keepBills({ world, promises, count }: Stage) {
  const bills: Bill[] = [];
  const current = new Map<string, Bill>();
  // Each team's caller has the team's name.
  const teamOf = (requester: unknown) => TEAMS.find((team) => team === requester) ?? '';

  function open(bill: Bill) {
    const { team } = bill;
    bills.push(bill);
    current.set(bill.instance.id, bill);
    const own = [...current.values()].filter((each) => each.team === team && each.instance.state !== 'gone');
    const sum = (part: string) => own.reduce((total, { instance }) => total + OFFERS[instance.type][part], 0);
    const used = { maxNodes: own.length, maxCpus: sum('cpu'), maxGpus: sum('gpu'), maxCostPerHour: sum('costPerHour') };
    for (const [cap, amount] of Object.entries(used)) {
      const limit = world.config.teams[team]?.[cap] ?? amount;
      if (amount > limit) world.fail(new Error(`Promise 1: teams.${team}.${cap} is ${limit}, and ${amount} run`));
    }
  }

  const holders = world.sqlite.prepare('select requester from nodes where "launchId" = ?').pluck();
  for (const { model } of Object.values(world.clouds)) {
    model.onLaunch((instance) => {
      const teams = new Set(holders.all(instance.tags['muster-launch']).map(teamOf));
      const [team = ''] = teams;
      const end = () => (instance.goneAt ? instance.goneAt - model.behaviour.deleteMs : world.clock.now());
      open({ instance, team, start: instance.createdAt, end });
      if (teams.size > 1) world.fail(new Error(`Teams: ${[...teams]} share a launch`));
    });
  }

  const running = world.sqlite
    .prepare('select instances.id, requester from nodes join instances on key = nodes.id where "endedAt" is null')
    .raw();
  const { onCommit } = world.database;
  world.database.onCommit = (writer) => {
    onCommit(writer);
    for (const [id, requester] of running.all() as [string, string][]) {
      const [bill, team, now] = [current.get(id), teamOf(requester), world.clock.now()];
      if (!bill || bill.team === team) continue;
      if (bill.team) world.fail(new Error(`Teams: ${id} has passed from ${bill.team} to ${team || 'the floor'}`));
      const { end } = bill;
      bill.end = () => Math.min(now, end());
      open({ ...bill, team, start: now, end });
      count('floor node taken by a team');
    }
  };
  promises.mayEndWork = ({ reason }) => reason === 'budget_terminate';
  return bills;
}

function work(stage: Stage, bills: Bill[]) {
  const { dice, promises, count } = stage;
  const team = dice.pick(TEAMS);
  const caller: Caller = { name: team, role: 'scheduler', team };
  const as = <N extends OperationName>(name: N, input: Input<N>, then?: (answer: Output<N>) => void) =>
    send(
      stage,
      (muster) => muster.call(name, caller, input),
      then,
      ({ details }) => {
        if (details.limitedBy) count(`limited by ${String(details.limitedBy).replace(/\..*\./, '.')}`);
      },
    );
  const pool = dice.pick(['cpu', 'cpu', 'gpu']);
  // Any team's node: only its own may answer.
  const node = dice.pick(promises.slots.filter(({ state }) => state === 'registered'));
  const id = node?.id ?? 'none';
  const isOwn = () => {
    const owner = bills.findLast(({ instance }) => instance.id === node.instanceId)?.team;
    assert(owner === team || owner === '', `Teams: ${team} has changed a node of ${owner}`);
  };
  dice.pick([
    () => as('scale', { pool, count: dice.int(1, 4), ttl: dice.pick(['20m', '1h', undefined]) }),
    () => as('scale', { pool, count: dice.int(1, 4), ttl: '30m' }),
    () => as('setSize', { pool, desired: dice.int(0, 4) }),
    () =>
      as('putDemand', {
        source: 'queue',
        ttl: '15m',
        tasks: [{ count: dice.int(1, 4), cpu: dice.pick([2, 6]), memory: '1Gi' }],
      }),
    () => as('claimNode', { id, claim: 'job', ttl: '15m' }, isOwn),
    () => as('deleteNode', { id }, isOwn),
  ])();
}

function disturb(stage: Stage, crashes: number[]) {
  const { world, dice } = stage;
  const { model } = dice.pick(Object.values(world.clouds));
  const victim = dice.pick(model.live());
  dice.pick([
    () => crashes.push(world.clock.now()) && crash(stage),
    () => model.faults.add(launchFault(stage)),
    () => model.faults.add({ kind: dice.pick(['fail', 'lost-reply'] as const), on: 'remove', times: dice.int(1, 3) }),
    () => victim && model.preempt(victim.id),
  ])();
}

async function checkMoney({ world, count }: Stage, bills: Bill[], crashes: number[], months: number[][]) {
  const { teams, limits } = world.config;
  const faults = Object.values(world.clouds).flatMap(({ model }) => model.calls.filter(({ fault }) => fault));
  const upsets = [...crashes, ...faults.map(({ at }) => at)];
  const slackAt = (time: number) => (upsets.some((at) => Math.abs(at - time) < LATE_MS) ? LATE_MS : 2 * SECOND);
  const slackOf = ({ instance, start, end }: Bill) => [
    slackAt(start),
    slackAt(end()) + (instance.preempted ? VANISHED_MS : 0),
  ];

  for (const [from, to] of months) {
    const period = { from: new Date(from).toISOString(), to: new Date(to).toISOString() };
    const { rows = [] } = await world.call('getCost', { ...period, by: 'team,pool' });
    for (const team of [...TEAMS, undefined]) {
      const own = bills.filter((bill) => bill.team === (team ?? bill.team));
      const truth = owed(own, from, to);
      const { amount, whenSpent } = (team ? teams[team] : limits).budget ?? {};
      const whose = team ?? 'the fleet';
      assert(whenSpent !== 'terminate' || truth <= amount, `Promise 9: ${whose} spent ${truth} of ${amount}`);

      const charged = rows.reduce((sum, { key, spent }) => sum + (key.team === (team ?? key.team) ? spent : 0), 0);
      const most = owed(own, from, to, slackOf);
      const isRight = charged >= truth - 0.00001 && charged <= most + 0.00001;
      assert(isRight, `Chargeback: ${whose} is charged ${charged}, and the clouds bill ${truth} to ${most}`);
    }
  }
  const events = (await world.call('listAudit', { filter: 'type=budget.*', pageSize: 1000 })).events;
  for (const { type } of events) count(type);
}

export async function shareAFleet(stage: Stage, options: WorldOptions) {
  const { world, dice } = stage;
  const bills = keepBills(stage);
  const crashes: number[] = [];
  const start = world.clock.now() - world.clock.elapsed();
  const monthEnd = start + ZONES[world.config.timeZone] * HOUR;
  while (world.clock.now() < monthEnd + HOUR) {
    if (dice.chance(0.85)) work(stage, bills);
    else disturb(stage, crashes);
    for (let rest = dice.int(0, 8); rest >= 0; rest--) {
      await world.run(dice.int(0, MINUTE));
      respawn(stage, options.replicas ?? 1);
    }
  }
  for (const replica of world.replicas) replica.mishap = undefined;
  for (const { model } of Object.values(world.clouds)) model.faults.clear();
  await world.run(20 * MINUTE);
  await checkMoney(stage, bills, crashes, [
    [start, monthEnd],
    [monthEnd, world.clock.now()],
  ]);
}
