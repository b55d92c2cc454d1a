// Who is owed how many nodes, from the callers' calls and answers alone. A call without an answer may have taken
// effect at any time since it was sent, or never, so each figure is a range.
import type { Document } from '../support/world.js';

export interface Call {
  name: string;
  caller: string;
  /** The pool that it changes. */
  pool?: string;
  input: Document;
  /** Places in the order of all sendings and answers. */
  sent: number;
  answered?: number;
  answer?: Document;
}

export interface Range {
  least: number;
  most: number;
}

const precedes = (first: Call, second: Call) => first.answered !== undefined && first.answered < second.sent;
const sum = (numbers: number[]) => numbers.reduce((total, each) => total + each, 0);

export class Owed {
  #calls: Call[] = [];
  #turn = 0;
  readonly #lowered = new Set<string>();

  sent(call: Omit<Call, 'sent'>) {
    const kept: Call = { ...call, sent: ++this.#turn };
    this.#calls.push(kept);
    return kept;
  }

  answered(call: Call, answer: Document) {
    Object.assign(call, { answer, answered: ++this.#turn });
  }

  /** A definite refusal changes nothing. */
  refused(call: Call) {
    this.#calls = this.#calls.filter((other) => other !== call);
  }

  /** Under a lowered `maxNodes`, a deletion also gives back its requester's places above the cap. */
  noteLowered(pool: string) {
    this.#lowered.add(pool);
  }

  /** Returns what undoes all later calls and answers, as a restore does. */
  remember() {
    const calls = structuredClone(this.#calls);
    return () => {
      this.#calls = calls;
    };
  }

  /** The scale requests that were granted, with their answers. */
  get grants() {
    return this.#calls.filter(({ name, answer }) => name === 'scale' && answer?.id);
  }

  /** The nodes of one request, once every `ttl` has run out. */
  ofRequest(scale: Call, pool: Document): Range {
    const { input, answer } = scale;
    const later = (name: string) => this.#in(scale.pool, name).filter((call) => !precedes(call, scale));
    const mayConcern = (call: Call) => !call.answer || call.answer.orderId === answer?.id;
    const undrains = later('undrainNode').filter(mayConcern);
    const deletions = later('deleteNode').filter((call) => !call.input.replace);
    const cancels = later('cancelOrder').filter((call) => call.input.id === answer?.id);
    const granted = answer?.granted ?? input.count;

    const emptied = later('setSize').some((call) => call.answer && precedes(scale, call) && !call.input.desired);
    const ended = input.ttl || cancels.some((call) => call.answer) || (emptied && !pool.minNodes);
    // A node and its replacement share one place, so only first nodes are sure to give back one each.
    const deleted = (answer?.nodes ?? []).filter(
      ({ id }: Document) =>
        deletions.some((call) => call.answer?.id === id && mayConcern(call)) &&
        !later('deleteNode').some((call) => call.input.id === id && call.input.replace),
    );
    const most = (ended ? 0 : granted - deleted.length) + undrains.length;

    const mayEnd = input.ttl || input.names || input.gang || cancels.length || later('setSize').length;
    if (!answer || mayEnd || this.#shrinksUnasked(scale.pool as string, pool)) return { least: 0, most };
    return { least: Math.max(0, granted - new Set(deletions.filter(mayConcern).map(idOf)).size), most };
  }

  /** A pool's nodes, once every `ttl`, alert and demand has run out, and while no cap holds it down. */
  ofPool(name: string, pool: Document): Range {
    const { minNodes = 0, minIdle = 0 } = pool;
    const sizes = this.#in(name, 'setSize');
    const scales = this.#in(name, 'scale').map((call) => ({ call, ...this.ofRequest(call, pool) }));
    const mayBeLast = sizes.filter((size) => !sizes.some((other) => other.answer && precedes(size, other)));

    const after = (size: Call | undefined): Range => {
      const follows = (call: Call) => !size || !precedes(call, size);
      const since = (what: string) => this.#in(name, what).filter(follows);
      const set = Math.max(minNodes, size?.input.desired ?? 0);
      const added = sum(scales.filter(({ call }) => follows(call)).map(({ most }) => most));
      const most = set + added + since('undrainNode').length;
      if (!size?.answer || size.answer.limitedBy || this.#shrinksUnasked(name, pool)) return { least: 0, most };
      const fleeting = scales.filter(({ call }) => call.input.ttl || call.input.names || call.input.gang);
      const lost = sum(fleeting.filter(({ call }) => !precedes(size, call)).map(({ call }) => call.input.count));
      return { least: since('cancelOrder').length ? 0 : set - lost - since('deleteNode').length, most };
    };
    const ranges = [...mayBeLast, ...(sizes.some(({ answer }) => answer) ? [] : [undefined])].map(after);
    const ordered = sum(scales.map(({ least }) => least));
    return {
      least: Math.max(minNodes, minIdle, ordered, Math.min(...ranges.map(({ least }) => least))),
      most: Math.max(minIdle, ...ranges.map(({ most }) => most)),
    };
  }

  #shrinksUnasked(name: string, pool: Document) {
    return pool.idleTimeout || (this.#lowered.has(name) && this.#in(name, 'deleteNode').length > 0);
  }

  #in(pool: string | undefined, name: string) {
    return this.#calls.filter((call) => call.pool === pool && call.name === name);
  }
}

const idOf = ({ input }: Call) => input.id;
