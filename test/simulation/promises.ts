import assert from 'node:assert/strict';
import type { ModelInstance } from '../fakes/model.js';
import { JOIN_TOKEN } from '../support/world/agent.js';
import type { SimRequest } from '../support/world/cloud.js';
import type { Replica } from '../support/world/replica.js';
import type { Document, World } from '../support/world.js';
import { type Cap, capsIn, checkBooking, checkCaps, isOverCap } from './caps.js';
import { CANARY } from './scenario.js';
import { SELECT_SLOTS, type Slot } from './slots.js';
import { Timers } from './timers.js';

const holdsCanary = (text: string) => text.includes(CANARY) || text.includes(btoa(CANARY));

/** Holds the ledger against the clouds' own truth, after every commit and at every call that reaches a cloud. */
export class Promises {
  /** What callers know: acknowledged claims by node, nodes that they forced, and acknowledged requests. */
  readonly claims = new Map<string, Set<string>>();
  readonly forced = new Set<string>();
  readonly acknowledged = new Set<string>();
  /** Instances that Muster did not launch, and those of them that an admin has deleted. */
  readonly planted = new Set<ModelInstance>();
  readonly condemned = new Set<string>();
  readonly timers: Timers;
  /** Nodes that were deleted with work on them, since their drain had timed out. */
  readonly cutShort = new Set<string>();
  readonly #sent = new Map<string, string>();
  readonly #holders = new Map<string, Replica>();
  readonly #statements = new Map();
  #slots: Slot[] = [];
  #revision = 0;
  #pools: Document = {};
  #caps: Cap[] = [];
  #newestEvent = 0;
  #newestLaunch = 0;

  constructor(private readonly world: World) {
    this.timers = new Timers(world);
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

  /** Nodes that can't be launched, since a cap was lowered after they were granted. */
  get overCap() {
    return this.#slots.filter((slot) => slot.bucket === 'waiting' && isOverCap(this.#caps, this.#slots, slot));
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
    assert(!holdsCanary(text), 'Promise 6: a credential is in the ledger or a log');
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
    this.#slots = this.rows<Slot>(SELECT_SLOTS);
    this.#everyInstanceHasASlot();
    if (event === this.#newestEvent && launch === this.#newestLaunch) return;
    // Grants that share a commit with a reload may have come before it.
    if (!this.#readNewRevision()) checkCaps(this.#caps, before, this.#slots);
    for (const slot of this.#slots) checkBooking(slot);
    this.timers.afterCommit(this.#pools, before, this.#slots);
    this.#countersMatchRows();
    this.#lossesAreReal();
    this.#launchesAreFenced(writer);
    this.#newestEvent = event;
    this.#newestLaunch = launch;
  }

  #readNewRevision() {
    const [newest] = this.rows(
      'select revision, source from revisions where revision > ? order by 1 desc',
      this.#revision,
    );
    if (!newest) return false;
    const document = JSON.parse(newest.source);
    this.#revision = newest.revision;
    this.#pools = document.pools;
    this.#caps = capsIn(document);
    return true;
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
    const inline = this.#pools[request.tags['muster-pool']].bootstrap?.mode === 'inline';
    const secret = inline ? btoa(CANARY) : (JOIN_TOKEN.exec(request.userData)?.[0] as string);
    assert(request.userData.includes(secret), `Launch ${id} has neither credentials nor a join token`);
    assert(!stored.request?.includes(secret), 'Promise 6: a launch is stored in clear');
    assert(inline || !holdsCanary(request.userData), 'Promise 6: a credential is in user data');
    const slot = this.#slots.find(({ launchId }) => launchId === id);
    const asBooked = !slot || (slot.type === request.type && slot.market === request.market);
    assert(asBooked, `Promise 1: launch ${id} is for another machine than was booked`);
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
    if (!busy) return;
    assert(this.timers.hasRunOut(node), `Promise 7: ${node.id} has work, and was deleted as ${node.reason}`);
    this.cutShort.add(node.id);
  }
}
