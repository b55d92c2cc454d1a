import assert from 'node:assert/strict';
import type { ModelInstance } from '../fakes/model.js';
import { JOIN_TOKEN } from '../support/world/agent.js';
import type { SimRequest } from '../support/world/cloud.js';
import type { Replica } from '../support/world/replica.js';
import type { World } from '../support/world.js';
import { Caps } from './caps.js';
import { LedgerReader, type Slot } from './ledger.js';
import { CANARY } from './scenario.js';
import { Timers } from './timers.js';

const holdsCanary = (text: string) => text.includes(CANARY) || text.includes(btoa(CANARY));
const launchOf = (instance: ModelInstance) => instance.tags['muster-launch'];

/** Holds the ledger against the clouds' own truth, after every commit and at every call that reaches a cloud. */
export class Promises {
  /** What callers know: acknowledged claims by node, and nodes that they forced. */
  readonly claims = new Map<string, Set<string>>();
  readonly forced = new Set<string>();
  /** The orphans that an admin has deleted. */
  readonly condemned = new Set<string>();
  readonly ledger: LedgerReader;
  readonly timers: Timers;
  /** Nodes that were deleted with work on them, since their drain had timed out. */
  readonly cutShort = new Set<string>();
  /** Whether the configuration forces this node's deletion. */
  mayEndWork = (_: Slot) => false;
  readonly #caps = new Caps();
  readonly #sent = new Map<string, string>();
  readonly #holders = new Map<string, Replica>();
  readonly #poolsOfNodes = new Map<string, string>();
  /** After a restore: instances that it can't account for, launches that it shows as booting, and unlisted clouds. */
  readonly #unaccounted = new Set<string>();
  readonly #booting = new Set<string | null>();
  readonly #unlisted = new Set<string>();
  #slots: Slot[] = [];
  #revision = 0;
  #newestEvent = 0;
  #newestLaunch = 0;

  constructor(private readonly world: World) {
    this.ledger = new LedgerReader(world);
    this.timers = new Timers(world);
    world.database.onCommit = (writer) => this.#guard(() => this.#afterCommit(writer));
    for (const [name, cloud] of Object.entries(world.clouds)) {
      cloud.onLaunch = (request) => this.#guard(() => this.#beforeLaunch(request));
      cloud.onRemove = (instance) => this.#guard(() => this.#beforeRemove(instance));
      cloud.onListed = () => this.#unlisted.delete(name);
      cloud.model.onLaunch(() => this.#guard(() => this.#everyInstanceHasASlot()));
    }
  }

  get slots() {
    return this.#slots;
  }

  get overCap() {
    return this.#caps.overCap(this.#slots);
  }

  /** Of any node that has ever been live. */
  poolOf(id: string) {
    return this.#poolsOfNodes.get(id);
  }

  /** Every node that has ever been live, oldest first. */
  get everyNode() {
    return [...this.#poolsOfNodes.keys()];
  }

  liveInstances() {
    return Object.values(this.world.clouds).flatMap(({ model }) => model.live());
  }

  /** Called at a backup. Returns what to call once that backup has been restored. */
  remember() {
    const claims = structuredClone(this.claims);
    const rewindTimers = this.timers.remember();
    const [slots, revision, launch] = [this.#slots, this.#revision, this.#newestLaunch];
    const { config } = this.#caps;
    return () => {
      rewindTimers();
      [this.#slots, this.#revision, this.#newestLaunch, this.#newestEvent] = [slots, revision, launch, 0];
      this.#caps.publish(config);
      for (const [id, held] of this.claims) for (const name of held) if (!claims.get(id)?.has(name)) held.delete(name);
      for (const { id, phase, state, launchId } of slots) {
        // A stopped spare may have been started since.
        if (state === 'pending' || state === 'stopped') this.#booting.add(launchId);
        // It may have been undrained and given work since, which the backup can't know.
        if (phase === 'leaving' || phase === 'cordoned') this.forced.add(id);
      }
      for (const instance of this.liveInstances())
        if (launchOf(instance) !== 'planted' && !this.ledger.launch(launchOf(instance)))
          this.#unaccounted.add(instance.id);
      for (const name of Object.keys(this.world.clouds)) this.#unlisted.add(name);
    };
  }

  atTheEnd() {
    assert.deepEqual(this.ledger.instancesWithTwoNodes(), [], 'Promise 2: an instance was bound to two nodes');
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
    const { ledger } = this;
    for (const holder of ledger.leaseHolders()) if (!this.#holders.has(holder)) this.#holders.set(holder, writer);
    const before = this.#slots;
    const slots = ledger.slots();
    this.#slots = slots;
    for (const { id, pool } of slots) this.#poolsOfNodes.set(id, pool);
    this.#everyInstanceHasASlot();

    const revisions = ledger.revisionsAfter(this.#revision);
    for (const { revision, config } of revisions) {
      this.#revision = revision;
      this.#caps.publish(config);
    }
    if (!this.#revision) return;
    const launches = ledger.launchesAfter(this.#newestLaunch);
    for (const { serial, id, holder } of launches) {
      this.#newestLaunch = serial;
      assert(this.#holders.get(holder as string) === writer, 'Fencing: a replica sealed a launch without the lease');
      this.#caps.checkLaunch(id, slots, revisions.length);
    }
    // Grants that share a commit with a reload may have come before it.
    if (!revisions.length) this.#caps.checkGrants(before, slots);
    const was = new Map(before.map((slot) => [slot.id, slot]));
    for (const slot of slots) this.#caps.checkBooking(slot, was.get(slot.id));
    this.timers.afterCommit(this.#caps.config.pools, before, slots);
    this.#lossesAreReal();

    const event = ledger.newestEvent();
    if (event === this.#newestEvent && !launches.length) return;
    this.#newestEvent = event;
    const { counters, rows } = ledger.usage();
    assert.equal(JSON.stringify(counters), JSON.stringify(rows), 'The usage counters differ from the rows');
  }

  #everyInstanceHasASlot() {
    const free = new Map<string | null, number>();
    for (const { launchId } of this.#slots) free.set(launchId, (free.get(launchId) ?? 0) + 1);
    const kept = this.#booting.size ? this.#restoredOrphans() : [];
    for (const instance of this.liveInstances()) {
      const launch = launchOf(instance);
      if (launch === 'planted' || this.#unaccounted.has(instance.id)) continue;
      if (this.#booting.has(launch) && kept.includes(instance.id)) continue;
      free.set(launch, (free.get(launch) ?? 0) - 1);
      assert(
        (free.get(launch) as number) >= 0,
        `Promises 1 to 3: ${instance.id} of launch ${launch} exists without a slot`,
      );
    }
  }

  #restoredOrphans() {
    return this.ledger.orphans().flatMap(({ instanceId, kind }) => (kind === 'restored' ? instanceId : []));
  }

  #lossesAreReal() {
    for (const { id, reason, instanceId, provisioner } of this.#slots) {
      if (reason !== 'vanished' && reason !== 'stopped') continue;
      const state = this.world.clouds[provisioner].model.get(instanceId as string)?.state;
      assert(state !== 'running' && state !== 'starting', `Promise 4: ${id} is taken for ${reason}, and is ${state}`);
    }
  }

  #hasRecovered(deed: string) {
    assert(!this.#unlisted.size, `Restore: ${deed} before ${[...this.#unlisted]} had been listed`);
  }

  #beforeLaunch(request: SimRequest) {
    const id = request.tags['muster-launch'];
    const stored = this.ledger.launch(id);
    assert(stored, `Promise 2: launch ${id} was sent before it was committed`);
    this.#hasRecovered(`launch ${id} was sent`);
    if (this.#unaccounted.size) {
      const counted = this.#restoredOrphans();
      for (const { id, state } of this.liveInstances())
        assert(
          state !== 'running' || !this.#unaccounted.has(id) || counted.includes(id),
          `Restore: ${id} is not counted`,
        );
    }
    const inline = this.#caps.config.pools[request.tags['muster-pool']].bootstrap?.mode === 'inline';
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
    if (this.condemned.has(instance.id)) return;
    assert(
      instance.tags['muster-ledger'] === this.ledger.id(),
      `Promise 8: ${instance.id} is not ours, and was deleted`,
    );
    assert(!this.#unaccounted.has(instance.id), `Restore: ${instance.id} is newer than the backup, and was deleted`);
    this.#hasRecovered(`${instance.id} was deleted`);
    const node = this.#slots.find((slot) => slot.instanceId === instance.id);
    if (!node || instance.state !== 'running' || this.forced.has(node.id) || this.mayEndWork(node)) return;
    // The backup shows it as booting, and a caller has named it.
    if (node.reason === 'deleted' && this.#booting.has(node.launchId)) return;
    const agent = this.world.agents.get(instance.id);
    const busy = this.claims.get(node.id)?.size || agent?.busy || agent?.isAtJob;
    if (!busy) return;
    assert(this.timers.hasRunOut(node), `Promise 7: ${node.id} has work, and was deleted as ${node.reason}`);
    this.cutShort.add(node.id);
  }
}
