import type { Config, Pool } from '../../config/types.js';
import { type Allocation, usageOf } from '../../domain/caps.js';
import { MusterError } from '../../domain/errors.js';
import { canonicalJson, sha256 } from '../../domain/hash.js';
import { fromMicros, parseDuration } from '../../domain/units.js';
import { admit, describeLimit, reserve } from '../../fleet/admission.js';
import { type Option, type PoolState, readPoolState } from '../../fleet/pool-state.js';
import { resize } from '../../fleet/sizing.js';
import { appendEvent } from '../../ledger/events.js';
import type { Tx } from '../../ledger/ledger.js';
import { nodesBy } from '../../ledger/nodes.js';
import { updatePool } from '../../ledger/pools.js';
import { insertRequest, requestByKey } from '../../ledger/requests.js';
import type { Db } from '../../ledger/sql.js';
import { serialId } from '../../runtime/random.js';
import { type Context, type Handler, poolFor, reading, writing } from '../context.js';
import type { Caller } from '../muster.js';
import type { Input } from '../operations/index.js';
import type { ChoiceView, RequestView } from '../operations/views.js';
import { presentNode, presentRequest } from '../present.js';

type Scale = Input<'scale'>;

export function requireOwner(caller: Caller, pool: Pool): void {
  if (pool.owner && pool.owner !== caller.integration) {
    throw new MusterError('pool_owned', `The pool ${pool.name} is sized by ${pool.owner} alone`);
  }
}

/** A name is free again as soon as its node has been deleted, even while that node's instance is still going. */
async function checkNames(db: Db, { names, count }: Scale): Promise<void> {
  if (!names) return;
  if (names.length !== count)
    throw new MusterError('invalid_argument', `names has ${names.length} names, and count is ${count}`);
  const seen = new Set<string>();
  const repeated = names.find((name) => seen.size === seen.add(name).size);
  if (repeated) throw new MusterError('invalid_argument', `names has ${repeated} twice`);
  const holder = (await nodesBy(db, 'name', names)).find(
    (node) => node.bucket !== null && node.bucket !== 'terminating' && node.reason !== 'deleted',
  );
  if (holder) throw new MusterError('name_taken', `The name ${holder.name} belongs to a ${holder.state} node`);
}

/** The gate's answer, or the refusal that it amounts to. */
function decide(state: PoolState, { count, gang, allOrNothing }: Scale): Allocation<Option> | MusterError {
  const allocation = admit(state, { count, gang });
  const { granted, limit } = allocation;
  if (!limit || (granted > 0 && !allOrNothing)) return allocation;
  const details = { limitedBy: limit.cap?.path ?? '', requested: count, headroom: gang ? limit.nodes : granted };
  const verdict = count > 1 && (gang || allOrNothing) ? `has no room for all ${count} nodes` : 'has no room';
  const message = `The pool ${state.pool.name} ${verdict}: ${describeLimit(state, limit)}`;
  return new MusterError(limit.unknown ? 'unavailable' : 'cap_reached', message, details);
}

function explain(state: PoolState, { picks }: Allocation<Option>): ChoiceView[] {
  const granted = [
    ...state.usage,
    ...picks.map(({ candidate, nodes }) => ({ ...usageOf(candidate, nodes), bucket: 'waiting' as const })),
  ];
  const order = state.pool.strategy === 'cheapest' ? 'cheapest' : 'first';
  return state.options.map((option, index): ChoiceView => {
    const { nodes = 0, room } = picks[index] ?? {};
    const { machine, cost, blocked } = option;
    let reason = `The ${order} machine that can be launched`;
    if (nodes && blocked) reason = `No other machine has room, so these would wait: ${blocked}`;
    else if (nodes && index) reason = 'The machines before it have no more room';
    else if (!nodes && room) reason = describeLimit({ ...state, usage: granted }, room);
    else if (!nodes)
      reason = blocked ?? (order === 'first' ? 'An earlier machine has room' : 'A cheaper machine has room');
    const costPerHour = nodes && cost !== null ? fromMicros(cost * nodes) : undefined;
    return {
      pool: option.pool,
      provisioner: option.provisioner,
      type: machine.type,
      market: machine.market,
      nodes,
      costPerHour,
      reason,
    };
  });
}

async function rehearse({ caller, core }: Context, db: Db, config: Config, input: Scale): Promise<RequestView> {
  const pool = poolFor(caller, config, input.pool);
  requireOwner(caller, pool);
  await checkNames(db, input);
  const createdAt = core.clock.now();
  const state = await readPoolState(db, config, pool, createdAt);
  const allocation = decide(state, input);
  if (allocation instanceof MusterError) throw allocation;
  const limitedBy = allocation.limit?.cap?.path ?? null;
  const request = {
    id: '',
    pool: pool.name,
    requested: input.count,
    granted: allocation.granted,
    limitedBy,
    createdAt,
  };
  return { ...presentRequest(request, []), state: 'pending', dryRun: true, explanation: explain(state, allocation) };
}

function digestOf({ pool, count, allOrNothing = false, gang = false, ttl, names, annotations = {} }: Scale): string {
  return sha256(canonicalJson([pool, count, allOrNothing, gang, ttl && parseDuration(ttl), names, annotations]));
}

/** A refusal is returned rather than thrown, so that its audit event is committed. */
export async function grant(
  { caller, core }: Pick<Context, 'caller' | 'core'>,
  tx: Tx,
  config: Config,
  input: Scale,
): Promise<RequestView | MusterError> {
  const pool = poolFor(caller, config, input.pool);
  const { name: actor } = caller;
  const { count, idempotencyKey } = input;
  const key = idempotencyKey === undefined ? null : sha256(idempotencyKey);
  const digest = key === null ? null : digestOf(input);
  const [earlier] = key === null ? [] : await requestByKey(tx, { actor, key });
  if (earlier?.answer && earlier.digest === digest) return JSON.parse(earlier.answer) as RequestView;
  if (earlier)
    throw new MusterError('idempotency_mismatch', `This idempotency key was used for another request, ${earlier.id}`);
  requireOwner(caller, pool);
  await checkNames(tx, input);

  // What the pool already owes, such as a replacement, comes first.
  const state = await resize(tx, core.random, config, pool);
  const allocation = decide(state, input);
  if (allocation instanceof MusterError) {
    await appendEvent(tx, {
      type: 'scale.refused',
      actor,
      pool: pool.name,
      message: allocation.message,
      details: { ...allocation.details, granted: 0 },
    });
    tx.afterCommit(() => core.telemetry.refused(pool.name, String(allocation.details.limitedBy), count));
    return allocation;
  }

  const { granted } = allocation;
  const id = `r${serialId(core.random)}`;
  const limitedBy = allocation.limit?.cap?.path ?? null;
  const message = `${actor} asked for ${count}, and was granted ${granted}${limitedBy ? `, limited by ${limitedBy}` : ''}`;
  await appendEvent(tx, {
    type: 'scale.granted',
    actor,
    pool: pool.name,
    requestId: id,
    message,
    details: { requested: count, granted, limitedBy },
  });
  const annotations = Object.entries(input.annotations ?? {}).map((entry) =>
    entry.map((text) => core.configs.scrub(text)),
  );
  const nodes = await reserve(tx, core.random, allocation, {
    requester: actor,
    requestId: id,
    names: input.names,
    gang: input.gang ? 1 : 0,
    annotations: annotations.length ? JSON.stringify(Object.fromEntries(annotations)) : null,
    expiresAt: input.ttl === undefined ? null : tx.now + (parseDuration(input.ttl) ?? 0),
  });
  await updatePool(tx, { name: pool.name, requested: Math.max(state.row.requested, pool.minNodes) + granted });

  const request = { id, pool: pool.name, requested: count, granted, limitedBy, createdAt: tx.now };
  const answer = presentRequest(
    request,
    nodes.map((node) => presentNode(node)),
  );
  await insertRequest(tx, {
    ...request,
    actor,
    idempotencyKey: key,
    digest,
    answer: key === null ? null : JSON.stringify(answer),
  });
  if (limitedBy) tx.afterCommit(() => core.telemetry.refused(pool.name, limitedBy, count - granted));
  return answer;
}

export const scale: Handler<'scale'> = async (context, input) => {
  if (input.dryRun) return reading(context, (db, config) => rehearse(context, db, config, input));
  const answer = await writing(context, (tx, config) => grant(context, tx, config, input));
  if (answer instanceof MusterError) throw answer;
  return answer;
};
