import assert from 'node:assert/strict';
import type { ModelInstance } from '../fakes/model.js';
import { JOIN_TOKEN } from '../support/world/agent.js';
import type { SimRequest } from '../support/world/cloud.js';
import type { Replica } from '../support/world/replica.js';
import type { Document, World } from '../support/world.js';
import { CANARY } from './scenario.js';

interface Slot {
  id: string;
  pool: string;
  provisioner: string;
  bucket: string;
  state: string;
  reason: string | null;
  launchId: string | null;
  instanceId: string | null;
  cpus: number | null;
  cost: number | null;
}

/** Written apart from the gate, so that the two don't share a mistake. */
function capsIn({ pools, provisioners, limits = {} }: Document) {
  const caps: [name: string, limit: number | undefined, weigh: (slot: Slot) => number][] = [
    ['limits.maxNodes', limits.maxNodes, () => 1],
    ['limits.maxCostPerHour', limits.maxCostPerHour, (slot) => (slot.cost ?? 0) / 1e6],
  ];
  for (const [name, pool] of Object.entries<Document>(pools)) {
    caps.push([`${name}.maxNodes`, pool.maxNodes, (slot) => Number(slot.pool === name)]);
    caps.push([
      `${name}.maxCostPerHour`,
      pool.maxCostPerHour,
      (slot) => (slot.pool === name ? (slot.cost ?? 0) / 1e6 : 0),
    ]);
  }
  for (const [name, { maxCpus }] of Object.entries<Document>(provisioners)) {
    caps.push([`${name}.maxCpus`, maxCpus, (slot) => (slot.provisioner === name ? (slot.cpus ?? 0) / 1000 : 0)]);
  }
  return caps.filter(([, limit]) => limit !== undefined);
}

/** Holds the ledger against the clouds' own truth, after every commit and at every call that reaches a cloud. */
export class Promises {
  /** What callers know: acknowledged claims by node, nodes that they forced, and acknowledged requests. */
  readonly claims = new Map<string, Set<string>>();
  readonly forced = new Set<string>();
  readonly acknowledged = new Set<string>();
  /** Instances that Muster did not launch, and those of them that an admin has deleted. */
  readonly planted = new Set<ModelInstance>();
  readonly condemned = new Set<string>();
  readonly #sent = new Map<string, string>();
  readonly #holders = new Map<string, Replica>();
  readonly #statements = new Map();
  #slots: Slot[] = [];
  #revision = 0;
  #caps: ReturnType<typeof capsIn> = [];
  #newestEvent = 0;
  #newestLaunch = 0;

  constructor(private readonly world: World) {
    world.database.onCommit = (writer) => this.#guard(() => this.#afterCommit(writer));
    for (const cloud of Object.values(world.clouds)) {
      cloud.onLaunch = (request) => this.#guard(() => this.#beforeLaunch(request));
      cloud.onRemove = (instance) => this.#guard(() => this.#beforeRemove(instance));
      cloud.model.onLaunch(() => this.#guard(() => this.#everyInstanceHasASlot()));
    }
  }

  rows<R = Document>(sql: string, ...values: unknown[]): R[] {
    if (!this.#statements.has(sql)) this.#statements.set(sql, this.world.sqlite.prepare(sql));
    return this.#statements.get(sql).all(...values);
  }

  get slots() {
    return this.#slots;
  }

  liveInstances() {
    return Object.values(this.world.clouds).flatMap(({ model }) => model.live());
  }

  atTheEnd() {
    const stored = new Set(this.rows('select id from requests').map(({ id }) => id));
    for (const id of this.acknowledged) assert(stored.has(id), `Promise 5: the acknowledged request ${id} was lost`);
    const twice = this.rows(
      'select "instanceId" from nodes where "instanceId" is not null group by 1 having count(*) > 1',
    );
    assert.deepEqual(twice, [], 'Promise 2: an instance was bound to two nodes');
    const text = this.world.sqlite.serialize().toString('latin1') + JSON.stringify(this.world.logs);
    assert(!text.includes(CANARY) && !text.includes(btoa(CANARY)), 'Promise 6: a credential is in the ledger or a log');
    for (const agent of this.world.agents.values()) {
      assert(!agent.token || !text.includes(agent.token), 'Promise 6: a join token is in the ledger or a log');
    }
  }

  #guard(check: () => void) {
    try {
      check();
    } catch (error) {
      this.world.fail(error);
    }
  }

  #afterCommit(writer: Replica) {
    for (const { holder } of this.rows('select holder from leases'))
      if (!this.#holders.has(holder)) this.#holders.set(holder, writer);
    const [{ event, launch }] = this.rows(
      'select (select max(seq) from events) event, (select max(rowid) from launches) launch',
    );
    const before = this.#slots;
    this.#slots = this.rows<Slot>(
      'select id, pool, provisioner, bucket, state, reason, "launchId", "instanceId", cpus, cost from nodes where "endedAt" is null',
    );
    this.#everyInstanceHasASlot();
    if (event === this.#newestEvent && launch === this.#newestLaunch) return;
    this.#capsHold(before);
    this.#countersMatchRows();
    this.#lossesAreReal();
    this.#launchesAreFenced(writer);
    this.#newestEvent = event;
    this.#newestLaunch = launch;
  }

  /** A cap that was lowered may be exceeded, but then nothing may be added under it. */
  #capsHold(before: Slot[]) {
    const [revision] = this.rows('select revision, source from revisions order by revision desc limit 1');
    if (revision && revision.revision !== this.#revision) {
      this.#revision = revision.revision;
      this.#caps = capsIn(JSON.parse(revision.source));
      // Grants that share a commit with a reload may have come before it.
      return;
    }
    const was = new Map(before.map((slot) => [slot.id, slot]));
    for (const [name, limit, weigh] of this.#caps) {
      // Learning the price of a node that is already there adds nothing.
      const asBooked = (slot: Slot) => (was.get(slot.id)?.cost === null ? (was.get(slot.id) as Slot) : slot);
      const total = (slots: Slot[]) => slots.reduce((sum, slot) => sum + weigh(asBooked(slot)), 0);
      const now = total(this.#slots);
      assert(
        now <= Math.max(limit as number, total(before)) + 1e-9,
        `Promise 1: ${name} is ${limit}, and ${now} are in use`,
      );
    }
  }

  #everyInstanceHasASlot() {
    const free = new Map<string | null, number>();
    for (const { launchId } of this.#slots) free.set(launchId, (free.get(launchId) ?? 0) + 1);
    for (const instance of this.liveInstances()) {
      const launch = instance.tags['muster-launch'];
      if (launch === 'planted') continue;
      free.set(launch, (free.get(launch) ?? 0) - 1);
      assert(
        (free.get(launch) as number) >= 0,
        `Promises 1 to 3: ${instance.id} of launch ${launch} exists without a slot`,
      );
    }
  }

  #countersMatchRows() {
    const counted = this.rows(
      `select pool, provisioner, bucket, nodes, cost from usage where nodes != 0 and bucket != 'orphan' order by 1, 2, 3`,
    );
    const rows = this.rows(
      'select pool, provisioner, bucket, count(*) nodes, total(cost) cost from nodes where bucket is not null group by 1, 2, 3 order by 1, 2, 3',
    );
    assert.equal(JSON.stringify(counted), JSON.stringify(rows), 'The usage counters differ from the rows');
  }

  #lossesAreReal() {
    for (const { id, reason, instanceId, provisioner } of this.#slots) {
      if (reason !== 'vanished' && reason !== 'stopped') continue;
      const state = this.world.clouds[provisioner].model.get(instanceId as string)?.state;
      assert(state !== 'running' && state !== 'starting', `Promise 4: ${id} is taken for ${reason}, and is ${state}`);
    }
  }

  #launchesAreFenced(writer: Replica) {
    const sql = `select holder from launches join leases on name = 'provisioner:' || provisioner where launches.rowid > ?`;
    for (const { holder } of this.rows(sql, this.#newestLaunch ?? 0)) {
      assert(this.#holders.get(holder) === writer, 'Fencing: a replica sealed a launch without the lease');
    }
  }

  #beforeLaunch(request: SimRequest) {
    const id = request.tags['muster-launch'];
    const [stored] = this.rows('select request from launches where id = ?', id);
    assert(stored, `Promise 2: launch ${id} was sent before it was committed`);
    const token = JOIN_TOKEN.exec(request.userData)?.[0] as string;
    assert(!stored.request?.includes(token), 'Promise 6: a launch is stored in clear');
    assert(
      !request.userData.includes(CANARY) && !request.userData.includes(btoa(CANARY)),
      'Promise 6: a credential is in user data',
    );
    const bytes = JSON.stringify(request);
    assert(bytes === (this.#sent.get(id) ?? bytes), `Promise 2: launch ${id} was repeated with other bytes`);
    this.#sent.set(id, bytes);
  }

  #beforeRemove(instance: ModelInstance) {
    const [{ value: ledger }] = this.rows("select value from meta where key = 'ledgerId'");
    const ours = instance.tags['muster-ledger'] === ledger;
    assert(ours || this.condemned.has(instance.id), `Promise 8: ${instance.id} is not ours, and was deleted`);
    const node = this.#slots.find((slot) => slot.instanceId === instance.id);
    if (!node || instance.state !== 'running' || this.forced.has(node.id)) return;
    const busy = this.claims.get(node.id)?.size || this.world.agents.get(instance.id)?.busy;
    assert(!busy, `Promise 7: ${node.id} has work, and was deleted as ${node.reason}`);
  }
}
