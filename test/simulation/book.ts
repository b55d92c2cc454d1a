// The exact oracle, for a pool in which every call is answered and nothing fails. It follows docs/pools.md.
import assert from 'node:assert/strict';
import type { NodeView } from '../../src/service/operations/views.js';

/** One node's worth of a scale request. */
interface Place {
  /** Unset while a replacement is awaited. */
  node?: string;
  /** The nodes that it lost. */
  lost: string[];
}

export interface Request {
  id: string;
  requester: string;
  annotations?: Record<string, string>;
  expiresAt?: string;
  /** False for named nodes and gangs. */
  replaces: boolean;
  places: Place[];
  /** A place has come back, so which of its lost nodes still stand for one is Muster's choice. */
  undrained?: boolean;
}

export const orderOf = (node: NodeView) => node.orderId ?? node.requestId;

export class Book {
  readonly requests = new Map<string | undefined, Request>();
  /** The places of `minNodes` and `size`. They and the alerts may swap nodes, so all three share `common`. */
  base: number;
  readonly alerts = new Map<string, number>();
  common = new Set<string>();
  /** The caller that has claimed each node. */
  readonly claimed = new Map<string, string>();
  /** Nodes whose place a caller or a `ttl` took away, with the request that an undrain gives it back to. */
  readonly givenUp = new Map<string, Request>();
  /** Whether any of `common` may go, since it is Muster that picks which. */
  #shedding = false;
  readonly #seen = new Set<string>();

  constructor(readonly minNodes: number) {
    this.base = minNodes;
  }

  get scaled() {
    return [...this.requests.values()].reduce((sum, { places }) => sum + places.length, 0);
  }

  get held() {
    return [...this.alerts.values()].reduce((sum, nodes) => sum + nodes, 0);
  }

  /** The times at which requests that still have nodes will end. */
  get expiries() {
    return [...this.requests.values()].flatMap(({ expiresAt, places }) =>
      expiresAt && places.length ? Date.parse(expiresAt) : [],
    );
  }

  placeOf(id: string) {
    for (const request of this.requests.values()) {
      const place = request.places.find(({ node, lost }) => node === id || lost.includes(id));
      if (place) return { request, place };
    }
    return undefined;
  }

  giveBack(request: Request, places = request.places) {
    for (const { node } of places) if (node) this.givenUp.set(node, request);
    request.places = request.places.filter((place) => !places.includes(place));
    this.setBase(this.base);
  }

  setBase(places: number) {
    this.base = Math.max(places, this.minNodes - this.scaled);
  }

  /** Says that the common orders hold fewer nodes than before. */
  shed() {
    this.#shedding = true;
  }

  expire(now: number) {
    for (const request of this.requests.values())
      if (request.expiresAt && Date.parse(request.expiresAt) <= now) this.giveBack(request);
  }

  /** Throws if a node that is owed to somebody has gone, or shows the wrong order's fields. */
  checkKept(nodes: NodeView[], isRunning: (node: NodeView) => boolean) {
    const staying = new Map(nodes.filter(({ state }) => isStaying(state)).map((node) => [node.id, node]));
    for (const { id, requester, places } of this.requests.values()) {
      for (const { node } of places) {
        const found = node === undefined || orderOf(staying.get(node) ?? ({} as NodeView)) === id;
        assert(found, `Oracle: ${requester} is still owed ${node} of ${id}, and it was taken`);
      }
    }
    for (const id of this.#shedding ? [] : this.common)
      assert(staying.has(id), `Oracle: the pool's size, floor or alerts are still owed ${id}, and it was taken`);
    for (const id of this.claimed.keys()) {
      const node = nodes.find((each) => each.id === id);
      assert(node && isRunning(node), `Promise 7: ${id} has a claim, and was deleted`);
    }
  }

  checkGoes({ id, state }: NodeView) {
    assert(!isStaying(state), `Oracle: ${id} was deleted, and is ${state}`);
  }

  /** What still differs from what is owed. Once nothing does, it learns which nodes filled the empty places. */
  findDifference(nodes: NodeView[]): string | undefined {
    const moving = nodes.find(({ id, state }) => state !== 'registered' && !this.claimed.has(id));
    if (moving) return `${moving.id} is ${moving.state}`;
    const serving = nodes.filter(({ state }) => state === 'registered');
    const owed = this.scaled + this.base + this.held;
    if (serving.length !== owed) return `${owed} nodes are owed, and ${serving.length} serve`;
    const nodesOf = (id: string) => serving.filter((node) => orderOf(node) === id);
    for (const { id, places } of this.requests.values()) {
      const { length } = nodesOf(id);
      if (length !== places.length) return `Inheritance: ${id} is owed ${places.length} nodes, and ${length} show it`;
    }
    for (const request of this.requests.values()) {
      const own = nodesOf(request.id);
      const fresh = own.filter(({ id }) => !request.places.some(({ node }) => node === id));
      for (const place of request.places) place.node ??= fresh.pop()?.id;
      for (const node of own) this.#checkFields(request, node);
    }
    const common = serving.filter((node) => !this.requests.has(orderOf(node)));
    for (const { id, annotations, expiresAt } of common)
      assert(!annotations && !expiresAt, `Inheritance: ${id} serves no request, and has one's annotations or expiry`);
    this.common = new Set(common.map(({ id }) => id));
    this.#shedding = false;
    for (const { id } of serving) {
      this.givenUp.delete(id);
      this.#seen.add(id);
    }
    return undefined;
  }

  #checkFields({ id, requester, annotations, expiresAt }: Request, node: NodeView) {
    // A node that passed from another order was first asked for by that one.
    const requestId = this.#seen.has(node.id) ? id : node.requestId;
    const shown = { requestId, requester: node.requester, annotations: node.annotations, expiresAt: node.expiresAt };
    const due = { requestId: id, requester, annotations, expiresAt };
    assert.deepEqual(shown, due, `Inheritance: ${node.id} shows ${JSON.stringify(shown)}, not ${JSON.stringify(due)}`);
  }
}

export const isStaying = (state: string) => state === 'pending' || state === 'registered';
