// Once nothing fails and every call is answered, the oracle is exact: after each move, the cloud and the API must
// come to show just what the callers are owed.
import assert from 'node:assert/strict';
import type { NodeView } from '../../src/service/operations/views.js';
import { type Document, MINUTE, SECOND } from '../support/world.js';
import { Book, isStaying, orderOf, type Request } from './book.js';
import { callersOf } from './scenario.js';
import { alert } from './sources.js';
import { type Stage, tell } from './stage.js';

const POOL = 'cpu';
const MOST_NODES = 7;

class Calm {
  /** The pool's live nodes, at the last look. */
  nodes: NodeView[] = [];
  /** For each node, every requester that it has been seen to serve, the latest last. */
  readonly #requesters = new Map<string, string[]>();

  constructor(
    readonly stage: Stage,
    readonly book: Book,
  ) {}

  get caller() {
    return this.stage.dice.pick(callersOf(POOL));
  }

  /** One whom the node has left can't delete or drain it, so the admin steps in. */
  callerFor(id: string) {
    const { caller } = this;
    const requesters = this.#requesters.get(id) ?? [];
    return requesters.includes(caller) && requesters.at(-1) !== caller ? 'root' : caller;
  }

  /** Most often a request's, since those are owed to somebody by name. */
  anyNode() {
    const { dice } = this.stage;
    const serving = this.nodes.filter(({ state }) => state === 'registered');
    const requested = serving.filter(({ id }) => this.book.placeOf(id));
    return dice.pick(requested.length && dice.chance(0.6) ? requested : serving) as NodeView | undefined;
  }

  async look() {
    const { world } = this.stage;
    this.nodes = await world.nodes({ pool: POOL });
    for (const { id, requester } of this.nodes)
      this.#requesters.set(id, [...(this.#requesters.get(id) ?? []).filter((each) => each !== requester), requester]);
    this.book.expire(world.clock.now());
  }

  async orders() {
    return (await this.stage.world.call('listOrders', { pool: POOL })).orders;
  }

  async kindOf(node: NodeView) {
    return (await this.orders()).find(({ id }) => id === node.orderId)?.kind;
  }

  /** Waits until all is as owed, and no request is about to end under the next move. */
  async settle(after: string) {
    const { book, stage } = this;
    const { world, promises } = stage;
    let difference: string | undefined;
    for (const end = world.clock.now() + 15 * MINUTE; world.clock.now() < end; await world.run(5 * SECOND)) {
      await this.look();
      const instances = promises.liveInstances();
      const isRunning = ({ instanceId }: NodeView) =>
        instances.some(({ id, state }) => id === instanceId && state === 'running');
      book.checkKept(this.nodes, isRunning);
      difference =
        instances.length === this.nodes.length && this.nodes.every(isRunning)
          ? book.findDifference(this.nodes)
          : `the cloud has ${instances.length} instances, for the nodes ${this.nodes.map(({ state }) => state)}`;
      if (!difference && book.expiries.every((at) => at > world.clock.now() + SECOND)) return this.#checkOrders();
    }
    assert.fail(`Oracle: after ${after}, ${difference}`);
  }

  async #checkOrders() {
    const { book } = this;
    const orders = await this.orders();
    const places = (...kinds: string[]) =>
      orders.reduce((sum, { kind, count }) => sum + (kinds.includes(kind) ? count : 0), 0);
    const shown = { scale: places('scale'), base: places('size', 'floor'), alert: places('alert') };
    const due = { scale: book.scaled, base: book.base, alert: book.held };
    assert.deepEqual(shown, due, `Oracle: the orders hold ${JSON.stringify(shown)}, not ${JSON.stringify(due)}`);
  }

  /** The node is on its way out, and another takes its place where one can. */
  lose({ id }: NodeView, remember: boolean) {
    const { book } = this;
    book.common.delete(id);
    const { request, place } = book.placeOf(id) ?? {};
    if (!request || !place) return;
    place.node = undefined;
    if (remember) place.lost.push(id);
    if (!request.replaces) book.giveBack(request, [place]);
  }

  async release(id: string) {
    this.book.claimed.delete(id);
    await tell(this.stage, this.caller, 'releaseClaim', { id, claim: 'job' });
  }
}

/** Returns false if there was nothing for it to do. */
type Move = (calm: Calm) => Promise<unknown>;

const scale: Move = async ({ stage, book, caller }) => {
  const { dice, world } = stage;
  if (book.scaled + book.base >= MOST_NODES) return false;
  const count = dice.int(1, 2);
  const annotations = dice.chance(0.7) ? { job: `j${dice.int(0, 999)}` } : undefined;
  const seconds = dice.pick([undefined, dice.int(20, 240)]);
  const names = Array.from({ length: count }, (_, index) => `calm-${book.requests.size}-${index}`);
  const special: Document = dice.chance(0.15) ? dice.pick([{ names }, { gang: true }]) : {};
  const sent = world.clock.now();
  const input = { pool: POOL, count, annotations, ttl: seconds ? `${seconds}s` : undefined, ...special };
  const { id, nodes } = await tell(stage, caller, 'scale', input);
  assert.equal(nodes.length, count, `Oracle: ${count} nodes fit, and ${nodes.length} were granted`);
  const expiresAt = nodes[0]?.expiresAt;
  const from = Date.parse(expiresAt ?? '') - (seconds ?? 0) * SECOND;
  assert(seconds ? from >= sent && from <= world.clock.now() : !expiresAt, `Oracle: ${id} expires at ${expiresAt}`);
  const places = nodes.map((node) => ({ node: node.id, lost: [] }));
  const replaces = !special.names && !special.gang;
  return book.requests.set(id, { id, requester: caller, annotations, expiresAt, replaces, places });
};

const preempt: Move = async (calm) => {
  const { stage, book } = calm;
  const node = calm.anyNode();
  if (!node) return false;
  const kind = await calm.kindOf(node);
  const request = book.placeOf(node.id)?.request;
  book.claimed.delete(node.id);
  calm.lose(node, true);
  stage.world.clouds[node.provisioner as string].model.preempt(node.instanceId as string);
  await calm.settle(`the preemption of ${node.id}`);
  if (request) await checkListed(stage, request);
  if (!stage.dice.chance(0.4)) return;
  // A floor that was topped up meanwhile may have taken other nodes, so only a request's places are followed further.
  if (request || book.requests.size === 0 || !book.minNodes) await deleteLost(calm, node.id, kind);
};

async function checkListed(stage: Stage, { id, places }: Request) {
  const { nodes } = await stage.world.call('getRequest', { id });
  for (const { node } of places)
    assert(
      nodes.some((each) => each.id === node),
      `Inheritance: ${node} serves ${id}, which does not list it`,
    );
}

/** Twice, since a place is given back only once. */
async function deleteLost(calm: Calm, id: string, kind?: string) {
  const { stage, book } = calm;
  const found = book.placeOf(id);
  if (found) book.giveBack(found.request, [found.place]);
  else if (kind === 'size' || kind === 'floor') {
    book.setBase(book.base - 1);
    book.shed();
  }
  for (const _ of [1, 2]) await tell(stage, calm.callerFor(id), 'deleteNode', { id });
  stage.count('calm deletion of a lost node');
  await calm.settle(`the deletion of the lost ${id}`);
}

/** Its place may have been given back since, and then this changes nothing. */
const deleteLongLost: Move = async (calm) => {
  const { stage, book } = calm;
  const request = stage.dice.pick([...book.requests.values()]);
  const nodes = request ? (await stage.world.call('getRequest', { id: request.id })).nodes : [];
  const lost = stage.dice.pick(nodes.filter((node) => node.reason === 'preempted' && orderOf(node) === request.id));
  return lost && !request.undrained ? deleteLost(calm, lost.id) : false;
};

const remove: Move = async (calm) => {
  const { stage, book } = calm;
  const node = calm.anyNode();
  if (!node) return false;
  const found = book.placeOf(node.id);
  const replace = found?.request.replaces !== false && stage.dice.chance(0.25);
  const force = stage.dice.chance(0.2);
  if (force) book.claimed.delete(node.id);
  if (replace) calm.lose(node, false);
  else if (found) book.giveBack(found.request, [found.place]);
  else if ((await calm.kindOf(node)) !== 'alert') book.setBase(book.base - 1);
  book.common.delete(node.id);
  await tell(stage, calm.callerFor(node.id), 'deleteNode', { id: node.id, replace, force });
  return book.checkGoes(await stage.world.node(node.id));
};

const setAlert: Move = async ({ stage, book }) => {
  const { dice, world } = stage;
  const fingerprint = dice.pick(['c', 'd']);
  const nodes = book.alerts.get(fingerprint) && dice.chance(0.7) ? 0 : dice.int(1, 2);
  await fire(stage, book, fingerprint, nodes);
  await world.run(1);
};

async function fire(stage: Stage, book: Book, fingerprint: string, nodes: number) {
  const { world } = stage;
  if (nodes < (book.alerts.get(fingerprint) ?? 0)) book.shed();
  book.alerts.set(fingerprint, nodes);
  await world.settle(alert(fingerprint, new Date(world.clock.now()).toISOString(), nodes)(world.muster));
}

const setSize: Move = async (calm) => {
  const { stage, book } = calm;
  const desired = stage.dice.int(0, 5);
  const places = Math.max(desired, book.minNodes);
  // A size below `minNodes` takes callers' places too, though the floor then keeps their nodes.
  const shrinks = desired < book.scaled + book.base;
  await tell(stage, calm.caller, 'setSize', { pool: POOL, desired });
  if (shrinks) {
    // Muster picks the nodes, and so whose places go. Only their number is owed.
    await calm.look();
    const staying = calm.nodes.filter(({ state }) => isStaying(state));
    for (const request of book.requests.values()) {
      const stays = (id?: string) => staying.some((node) => node.id === id && orderOf(node) === request.id);
      book.giveBack(
        request,
        request.places.filter(({ node }) => !stays(node)),
      );
    }
    assert(book.scaled <= places, `Oracle: the size is ${places}, and requests keep ${book.scaled} nodes`);
    book.shed();
  }
  book.setBase(places - book.scaled);
};

const claim: Move = async (calm) => {
  const { stage, book } = calm;
  const node = calm.anyNode();
  if (!node) return false;
  const { caller } = calm;
  book.claimed.set(node.id, caller);
  return tell(stage, caller, 'claimNode', { id: node.id, claim: 'job' });
};

const release: Move = async (calm) => {
  const id = calm.stage.dice.pick([...calm.book.claimed.keys()]);
  return id ? calm.release(id) : false;
};

const cordon: Move = async (calm) => {
  const node = calm.anyNode();
  if (!node) return false;
  await tell(calm.stage, calm.callerFor(node.id), 'drainNode', { id: node.id });
  await calm.stage.world.run(SECOND / 2);
  return tell(calm.stage, calm.caller, 'undrainNode', { id: node.id });
};

/** Takes back a busy node whose request gave up its place. The place returns with it. */
const undrain: Move = async (calm) => {
  const { stage, book } = calm;
  const id = stage.dice.pick([...book.givenUp.keys()].filter((each) => book.claimed.has(each)));
  const request = book.givenUp.get(id);
  if (!request) return false;
  request.places.push({ node: id, lost: [] });
  request.undrained = true;
  if (Date.parse(request.expiresAt ?? '') <= stage.world.clock.now()) request.expiresAt = undefined;
  return tell(stage, calm.caller, 'undrainNode', { id });
};

const cancel: Move = async (calm) => {
  const { stage, book } = calm;
  const request = stage.dice.pick([...book.requests.values()].filter(({ places }) => places.length));
  if (!request) return false;
  const force = stage.dice.chance(0.2);
  const { caller } = calm;
  // Force also takes those of its nodes that were already draining. Only an admin's takes a third caller's work.
  for (const { id } of force ? calm.nodes.filter((node) => orderOf(node) === request.id) : [])
    if (caller === 'root' || [caller, request.requester].includes(book.claimed.get(id))) book.claimed.delete(id);
  book.giveBack(request);
  return tell(stage, caller, 'cancelOrder', { id: request.id, force });
};

const awaitExpiry: Move = async ({ stage: { world }, book }) => {
  if (!book.expiries.length) return false;
  await world.run(Math.min(...book.expiries) - world.clock.now() - SECOND);
};

/** The cloud denies an instance for longer than any wait, while its agent is heard. */
const hide: Move = async (calm) => {
  const { world, dice } = calm.stage;
  const node = calm.anyNode();
  if (!node?.heartbeatAt || calm.book.expiries.length || dice.chance(0.5)) return false;
  const cloud = world.clouds[node.provisioner as string];
  cloud.omits = cloud.denies = ({ id }) => id === node.instanceId;
  await world.run(3 * MINUTE);
  cloud.omits = cloud.denies = () => false;
};

const MOVES = Object.entries({
  scale,
  preempt,
  deleteLongLost,
  remove,
  setAlert,
  setSize,
  claim,
  release,
  cordon,
  undrain,
  cancel,
  awaitExpiry,
  hide,
});
const WEIGHTS: Record<string, number> = { scale: 3, preempt: 3, remove: 2, setAlert: 2, claim: 3, undrain: 4 };
const DECK = MOVES.flatMap((move) => Array<typeof move>(WEIGHTS[move[0]] ?? 1).fill(move));

/** Ends each order in its own way, and never by the pool's size, which would hide a place that nobody holds. */
async function endEveryOrder(calm: Calm) {
  const { stage, book } = calm;
  for (const id of book.claimed.keys()) await calm.release(id);
  for (const [fingerprint, nodes] of book.alerts) if (nodes) await fire(stage, book, fingerprint, 0);
  for (const request of book.requests.values()) {
    if (request.expiresAt) continue;
    for (const place of request.places) {
      book.giveBack(request, [place]);
      await tell(stage, calm.callerFor(place.node as string), 'deleteNode', { id: place.node as string });
    }
  }
  await stage.world.run(Math.max(0, ...book.expiries.map((at) => at - stage.world.clock.now())));
  await calm.settle('every request and alert had ended');
  await stage.world.reload(({ pools }) => (pools[POOL].minNodes = 0));
  // A size that counted on the floor's places takes them over.
  await stage.world.run(5 * SECOND);
  for (const { id, kind } of await calm.orders())
    if (kind === 'size') await tell(stage, calm.caller, 'cancelOrder', { id });
  Object.assign(book, { minNodes: 0, base: 0 }).shed();
  await calm.settle('every order had ended');
}

/** Starts and ends with an empty fleet. */
export async function keepCalm(stage: Stage) {
  const { world, dice, count } = stage;
  const book = new Book(dice.pick([0, 0, 1, 2]));
  await world.reload(({ pools, webhooks }) => {
    for (const key of ['idleTimeout', 'drainTimeout', 'onDrift']) delete pools[POOL][key];
    pools[POOL].minNodes = book.minNodes;
    webhooks.alerts.ttl = '1d';
  });
  const calm = new Calm(stage, book);
  await calm.settle('minNodes was set');
  for (let moves = dice.int(6, 12); moves > 0; ) {
    const [name, move] = dice.pick(DECK);
    if ((await move(calm)) === false) continue;
    moves--;
    count(`calm ${name}`);
    await calm.settle(name);
  }
  await endEveryOrder(calm);
}
