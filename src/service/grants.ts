import type { Config, Pool } from '../config/types.js';
import { admit, describeLimit, draftNodes, withGranted } from '../fleet/admission.js';
import type { Option, PoolState } from '../fleet/pool-state.js';
import { resize } from '../fleet/sizing.js';
import { appendEvents, type NewEvent } from '../ledger/events.js';
import type { Tx } from '../ledger/ledger.js';
import { nodesBy } from '../ledger/nodes.js';
import { updatePool } from '../ledger/pools.js';
import { insertRequests, type RequestRow, requestsByKey } from '../ledger/requests.js';
import type { Node } from '../ledger/schema.js';
import type { Db } from '../ledger/sql.js';
import { insertNodes } from '../ledger/transition.js';
import type { Allocation } from '../model/caps.js';
import { MusterError } from '../model/errors.js';
import { canonicalJson, sha256 } from '../model/hash.js';
import { parseDuration } from '../model/units.js';
import { serialId } from '../runtime/random.js';
import { type Context, poolFor, refusalToSize } from './context.js';
import type { Input } from './operations/index.js';
import type { RequestView } from './operations/views.js';
import { presentNode, presentRequest } from './present.js';

export type Scale = Input<'scale'>;
export type Asker = Pick<Context, 'caller' | 'core'>;
/** A refusal is returned rather than thrown, so that its audit event and the other grants are committed. */
export type Answer = RequestView | MusterError;

/** A name is free again as soon as its node has been deleted, even while that node's instance is still going. */
export async function refusalOfNames(db: Db, { names, count }: Scale): Promise<MusterError | undefined> {
  if (!names) return undefined;
  if (names.length !== count)
    return new MusterError('invalid_argument', `names has ${names.length} names, and count is ${count}`);
  const seen = new Set<string>();
  const repeated = names.find((name) => seen.size === seen.add(name).size);
  if (repeated) return new MusterError('invalid_argument', `names has ${repeated} twice`);
  const holder = (await nodesBy(db, 'name', names)).find(
    (node) => node.bucket !== null && node.bucket !== 'terminating' && node.reason !== 'deleted',
  );
  return holder && new MusterError('name_taken', `The name ${holder.name} belongs to a ${holder.state} node`);
}

/** The gate's answer, or the refusal that it amounts to. */
export function decide(state: PoolState, { count, gang, allOrNothing }: Scale): Allocation<Option> | MusterError {
  const allocation = admit(state, { count, gang });
  const { granted, limit } = allocation;
  if (!limit || (granted > 0 && !allOrNothing)) return allocation;
  const details = { limitedBy: limit.cap?.path ?? '', requested: count, headroom: gang ? limit.nodes : granted };
  const verdict = count > 1 && (gang || allOrNothing) ? `has no room for all ${count} nodes` : 'has no room';
  const message = `The pool ${state.pool.name} ${verdict}: ${describeLimit(state, limit)}`;
  return new MusterError(limit.unknown ? 'unavailable' : 'cap_reached', message, details);
}

function digestOf({ pool, count, allOrNothing = false, gang = false, ttl, names, annotations = {} }: Scale): string {
  return sha256(canonicalJson([pool, count, allOrNothing, gang, ttl && parseDuration(ttl), names, annotations]));
}

function replay(earlier: RequestRow, input: Scale): Answer {
  if (earlier.answer && earlier.digest === digestOf(input)) return JSON.parse(earlier.answer) as RequestView;
  return new MusterError('idempotency_mismatch', `This idempotency key was used for another request, ${earlier.id}`);
}

/** Decides requests one after another, each on top of those before it, and writes them all at once. */
class Grants {
  /** The pool with what has been granted so far. Unset while it has to be read. */
  #state: PoolState | undefined;
  #events: NewEvent[] = [];
  #nodes: Node[] = [];
  #requests: RequestRow[] = [];

  constructor(
    private readonly asker: Asker,
    private readonly tx: Tx,
    private readonly config: Config,
    private readonly pool: Pool,
    /** By the hash of their idempotency keys. */
    private readonly earlier: Map<string | null, RequestRow>,
  ) {}

  async answer(input: Scale, key: string | null): Promise<Answer> {
    const { asker, tx, config, pool } = this;
    const earlier = this.earlier.get(key);
    if (earlier) return replay(earlier, input);
    const refusal = refusalToSize(asker.caller, pool);
    if (refusal) return refusal;
    if (input.names) {
      await this.write();
      const clash = await refusalOfNames(tx, input);
      if (clash) return clash;
    }

    // What the pool already owes, such as a replacement, comes first.
    this.#state ??= await resize(tx, asker.core.random, config, pool);
    const allocation = decide(this.#state, input);
    if (allocation instanceof MusterError) return this.#refuse(input, allocation);
    this.#state = withGranted(this.#state, allocation);
    const answer = this.#grant(input, key, allocation);
    if (pool.minIdle) {
      // A spare node that this grant stands in for goes before it is launched, which also makes room.
      await this.write();
      this.#state = await resize(tx, asker.core.random, config, pool);
    }
    return answer;
  }

  async write(): Promise<void> {
    const { tx, pool } = this;
    await appendEvents(tx, this.#events.splice(0));
    if (!this.#state || !this.#nodes.length) return;
    const requested = Math.max(this.#state.row.requested, pool.minNodes) + this.#nodes.length;
    this.#state = undefined;
    await insertNodes(tx, this.#nodes.splice(0));
    await insertRequests(tx, this.#requests.splice(0));
    await updatePool(tx, { name: pool.name, requested });
  }

  #refuse({ count }: Scale, refusal: MusterError): MusterError {
    const { message, details } = refusal;
    const { name: actor } = this.asker.caller;
    const { name: pool } = this.pool;
    this.#events.push({ type: 'scale.refused', actor, pool, message, details: { ...details, granted: 0 } });
    this.#countRefused(String(details.limitedBy), count);
    return refusal;
  }

  #grant(input: Scale, key: string | null, allocation: Allocation<Option>): RequestView {
    const { core, caller } = this.asker;
    const { now } = this.tx;
    const { name: actor } = caller;
    const { name: pool } = this.pool;
    const { count: requested, names, ttl } = input;
    const { granted } = allocation;
    const id = `r${serialId(core.random)}`;
    const limitedBy = allocation.limit?.cap?.path ?? null;
    const message = `${actor} asked for ${requested}, and was granted ${granted}${limitedBy ? `, limited by ${limitedBy}` : ''}`;
    const details = { requested, granted, limitedBy };
    this.#events.push({ type: 'scale.granted', actor, pool, requestId: id, message, details });
    if (limitedBy) this.#countRefused(limitedBy, requested - granted);

    const annotations = Object.entries(input.annotations ?? {}).map((entry) =>
      entry.map((text) => core.configs.scrub(text)),
    );
    const nodes = draftNodes(core.random, now, allocation, {
      requester: actor,
      requestId: id,
      names,
      gang: input.gang ? 1 : 0,
      annotations: annotations.length ? JSON.stringify(Object.fromEntries(annotations)) : null,
      expiresAt: ttl === undefined ? null : now + (parseDuration(ttl) ?? 0),
    });
    this.#nodes.push(...nodes);

    const request: RequestRow = {
      id,
      pool,
      actor,
      requested,
      granted,
      limitedBy,
      idempotencyKey: key,
      digest: null,
      answer: null,
      createdAt: now,
    };
    const answer = presentRequest(
      request,
      nodes.map((node) => presentNode(node)),
    );
    if (key !== null) {
      request.digest = digestOf(input);
      request.answer = JSON.stringify(answer);
      this.earlier.set(key, request);
    }
    this.#requests.push(request);
    return answer;
  }

  #countRefused(cap: string, nodes: number): void {
    this.tx.afterCommit(() => this.asker.core.telemetry.refused(this.pool.name, cap, nodes));
  }
}

/** Answers one caller's requests to one pool, just as if each had been a write of its own. */
export async function grantAll(asker: Asker, tx: Tx, config: Config, inputs: readonly Scale[]): Promise<Answer[]> {
  const pool = poolFor(asker.caller, config, inputs[0]?.pool ?? '');
  const keys = inputs.map(({ idempotencyKey }) => (idempotencyKey === undefined ? null : sha256(idempotencyKey)));
  const earlier = await requestsByKey(
    tx,
    asker.caller.name,
    keys.filter((key) => key !== null),
  );
  const grants = new Grants(asker, tx, config, pool, new Map(earlier.map((row) => [row.idempotencyKey, row])));
  const answers: Answer[] = [];
  for (const [index, input] of inputs.entries()) answers.push(await grants.answer(input, keys[index] ?? null));
  await grants.write();
  return answers;
}
