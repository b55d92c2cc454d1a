import { renderUserData } from '../../bootstrap/render.js';
import { CloudError } from '../../clouds/errors.js';
import type { Provider } from '../../clouds/provider.js';
import type { Timing } from '../../config/types.js';
import { nextProbeAt } from '../../fleet/boot-brake.js';
import type { Active } from '../../fleet/configs.js';
import { type Option, type PoolState, readPoolState } from '../../fleet/pool-state.js';
import { listedProvisioners } from '../../ledger/instances.js';
import { type Group, gangsLaunching, insertLaunch, waitingNodes } from '../../ledger/launches.js';
import type { Tx } from '../../ledger/ledger.js';
import { getMeta } from '../../ledger/meta.js';
import { nodesOfRequest } from '../../ledger/nodes.js';
import type { Launch, Node } from '../../ledger/schema.js';
import { type Db, EVERY_ROW } from '../../ledger/sql.js';
import { type Change, type NodePatch, transition } from '../../ledger/transition.js';
import { type Cap, roomFor } from '../../model/caps.js';
import { messageOf } from '../../model/errors.js';
import { sha256 } from '../../model/hash.js';
import { NEVER } from '../../runtime/loop.js';
import { randomId, randomUuid } from '../../runtime/random.js';
import type { Site } from '../site.js';
import { bench, planFallback, relaunch } from './fallback.js';

export interface Sealed {
  launch: Launch;
  request: unknown;
  nodes: number;
  sendBy: number;
}

type Batch = { kind: 'launch'; option: Option; zone: string; nodes: Node[]; rest: Node[] };

export type Decision =
  | Batch
  | { kind: 'wait'; until: number }
  | { kind: 'move'; changes: Change[] }
  /** The gang's zone was benched while it was half built. */
  | { kind: 'restart'; nodes: Node[] };

/** How long an attempt may take to leave this process. The shorter it is, the sooner silence is proof. */
export function sendWindow(timing: Timing): number {
  return Math.min(timing.callTimeout, 15_000);
}

/** A new or restored ledger must first learn what already exists. */
async function hasSeenCloud(db: Db, name: string): Promise<boolean> {
  if (await getMeta(db, 'recovering')) return false;
  return (await listedProvisioners(db)).some((row) => row.provisioner === name);
}

function earliestBenchEnd({ benches }: PoolState, now: number): number {
  return Math.min(...benches.map((bench) => bench.until).filter((until) => until > now));
}

/** Gangs take turns at a provisioner, so that two can't each hold half of its stock. */
async function gangMayGo(db: Db, site: Site, group: Group, members: Node[], begun: boolean): Promise<boolean> {
  if (members.some((node) => node.relaunch)) return false;
  if (begun) return true;
  return (await gangsLaunching(db, { provisioner: site.name })).every((row) => row.requestId === group.gangId);
}

/** What to do about a group of waiting nodes. A read with `mostNodes` of 1 shows whether a write is worth making. */
export async function decide(
  db: Db,
  site: Site,
  provider: Provider | undefined,
  group: Group,
  now: number,
  mostNodes = EVERY_ROW,
): Promise<Decision> {
  const { active } = site;
  const idle: Decision = { kind: 'wait', until: NEVER };
  const pool = active.config.pools.get(group.pool);
  if (!pool) return idle;
  const state = await readPoolState(db, active.config, pool, now);
  const option = state.options.find((candidate) => candidate.machine.key === group.machine);
  const members = group.gangId ? await nodesOfRequest(db, { requestId: group.gangId }) : [];
  const pinned = members.find((node) => node.bucket === 'waiting')?.zone ?? undefined;
  const begun = pinned !== undefined;
  if (group.gangId && !(await gangMayGo(db, site, group, members, begun))) return idle;
  if (begun && !option?.zones.includes(pinned)) return { kind: 'restart', nodes: members };

  const fallBack = async (full?: Cap): Promise<Decision> => {
    const changes = await planFallback(db, state, group, full);
    return changes.length ? { kind: 'move', changes } : { kind: 'wait', until: earliestBenchEnd(state, now) };
  };
  if (!option || (option.blocked && !begun)) return fallBack();
  if (!provider || state.pauses.covers(option) || !(await hasSeenCloud(db, site.name))) return idle;

  const probeAt = begun ? undefined : nextProbeAt(state, active.config.timing);
  if (probeAt !== undefined && (probeAt > now || state.counts.booting))
    return probeAt > now ? { kind: 'wait', until: probeAt } : idle;

  const { limiter } = site.link;
  const { mode, batch } = pool.bootstrap;
  const perLaunch = mode === 'join' && batch ? provider.traits.maxBatch : 1;
  const allowed = probeAt === undefined ? Math.max(1, Math.floor(limiter.available('instances'))) : 1;
  const waiting = await waitingNodes(db, {
    ...group,
    limit: group.gangId ? EVERY_ROW : Math.min(perLaunch, allowed, mostNodes),
  });
  const [first] = waiting;
  if (!first) return idle;
  // Orphans, or a cap that was lowered, may have taken the room that these nodes were granted.
  const existing = state.usage.filter((row) => row.bucket !== 'waiting');
  const { nodes: room, cap } = roomFor(state.caps, existing, first);
  if (room < (group.gangId ? waiting.length : 1)) return begun ? idle : fallBack(cap);

  const nodes = waiting.slice(0, Math.min(perLaunch, room));
  const wait = Math.max(limiter.waitFor('launch'), limiter.waitFor('instances', nodes.length));
  if (wait) return { kind: 'wait', until: now + wait };
  const rest = group.gangId ? waiting.slice(nodes.length) : [];
  return { kind: 'launch', option, zone: pinned ?? (option.zones[0] as string), nodes, rest };
}

/** Commits a launch with all that is needed to repeat it. Nothing has been sent yet. */
async function seal(
  site: Site,
  tx: Tx,
  active: Active,
  provider: Provider,
  { option, zone, nodes, rest }: Batch,
): Promise<Sealed | undefined> {
  const { random, clock } = site.core;
  const { config, secrets } = active;
  const { machine } = option;
  const pool = config.pools.get(option.pool);
  const [first] = nodes;
  if (!pool || !first) return undefined;

  const id = randomId(random, 16);
  const joins = pool.bootstrap.mode === 'join' && machine.provisioner.cloud.userData[pool.os] !== undefined;
  const token = `${id}.${random.bytes(32).toString('base64url')}`;
  const owner = { cluster: config.cluster, ledger: (await getMeta(tx, 'ledgerId')) ?? '', pool: pool.name, launch: id };
  const place = { pool: pool.name, machine: machine.key, zone };
  let request: unknown;
  try {
    const identity =
      pool.bootstrap.mode === 'join'
        ? { token }
        : { node: { id: first.id, name: first.name, named: first.named === 1 } };
    const publicUrl = config.server.publicUrl ?? site.core.ownUrl();
    const userData = renderUserData({ config, secrets, pool, machine, zone, publicUrl, identity });
    const members = nodes.map((node) => ({ id: node.id, name: node.name }));
    const spec = {
      key: randomUuid(random),
      owner,
      nodes: members,
      machine,
      os: pool.os,
      zone,
      whole: first.gang === 1,
      userData,
    };
    // The first attempt sends what a repeat would read back.
    request = JSON.parse(JSON.stringify(provider.prepare(spec)));
  } catch (error) {
    await bench(
      site,
      tx,
      place,
      error instanceof CloudError ? error : new CloudError('invalid', 'BadRequest', messageOf(error)),
    );
    return undefined;
  }

  const window = sendWindow(config.timing);
  const launch: Launch = {
    id,
    ...place,
    provisioner: site.name,
    request: active.box.seal(id, request, random),
    tokenHash: joins ? sha256(token) : null,
    handle: null,
    working: 0,
    attempts: 1,
    polls: 0,
    quietAt: clock.now() + window + config.timing.callTimeout,
    dueAt: 0,
    createdAt: tx.now,
    settledAt: null,
  };
  const sendBy = clock.elapsed() + window;
  const { busyCheck, onDrain } = pool.bootstrap;
  const patch: NodePatch = {
    launchId: id,
    revision: active.revision,
    message: null,
    hasBusyCheck: joins && busyCheck ? 1 : 0,
    hasOnDrain: joins && onDrain ? 1 : 0,
  };
  await insertLaunch(tx, launch);
  await transition(tx, [
    ...nodes.map((node) => ({ node, patch })),
    ...rest.filter((node) => node.zone === null).map((node) => ({ node, patch: { zone } })),
  ]);
  return { launch, request, nodes: nodes.length, sendBy };
}

/** Decides afresh, as the one writer, and acts. */
export async function advance(
  site: Site,
  tx: Tx,
  provider: Provider | undefined,
  group: Group,
): Promise<Sealed | number> {
  const active = await site.core.configs.current(tx);
  // The adapter belongs to the configuration that the pass began with.
  if (active !== site.active) return tx.now;
  const decision = await decide(tx, site, provider, group, tx.now);
  if (decision.kind === 'wait') return decision.until;
  if (decision.kind === 'move') await transition(tx, decision.changes);
  else if (decision.kind === 'restart') await relaunch(tx, decision.nodes);
  else if (provider) return (await seal(site, tx, active, provider, decision)) ?? tx.now;
  return tx.now;
}
