import { NOT_SENT } from '../../clouds/call.js';
import { asCloudError, type CloudError } from '../../clouds/errors.js';
import type { Outcome, Traits } from '../../clouds/provider.js';
import { Pauses } from '../../fleet/pauses.js';
import { launchById, updateLaunch } from '../../ledger/launches.js';
import type { Tx } from '../../ledger/ledger.js';
import { getMeta } from '../../ledger/meta.js';
import { nodesOfLaunch } from '../../ledger/nodes.js';
import type { Launch } from '../../ledger/schema.js';
import type { Json } from '../../model/json.js';
import type { Site } from '../site.js';
import { recordOutcome } from './outcome.js';
import { type Sealed, sendWindow } from './seal.js';

/** Each lost attempt puts off the moment at which a listing becomes proof, so there can't be many. */
const MAX_ATTEMPTS = 6;

function errorOf(outcome: Outcome): CloudError | undefined {
  return outcome.kind === 'done' ? outcome.shortfall : outcome.kind === 'unknown' ? outcome.error : undefined;
}

/** An `unknown` error proves nothing, whatever the adapter made of it. */
function checked(outcome: Outcome): Outcome {
  if (outcome.kind !== 'done' || outcome.shortfall?.kind !== 'unknown') return outcome;
  return { kind: 'unknown', instances: outcome.instances, error: outcome.shortfall };
}

function isRefusal(outcome: Outcome): outcome is Outcome & { kind: 'done' } {
  return outcome.kind === 'done' && outcome.instances.length === 0;
}

function send({ link, duty }: Site, request: unknown, sendBy: number): Promise<Outcome> {
  return link
    .call('launch', (provider, call) => provider.launch(request, call), { signal: duty.signal, sendBy, errorOf })
    .catch((error: unknown): Outcome => ({ kind: 'done', instances: [], shortfall: asCloudError(error) }))
    .then(checked);
}

/** Runs `fn` unless the launch has been settled or attempted again since it was read. */
function whileCurrent<T>(site: Site, seen: Launch, fn: (tx: Tx, launch: Launch) => Promise<T>): Promise<T | undefined> {
  return site.duty.write(async (tx) => {
    const launch = await launchById(tx, seen.id);
    return launch?.settledAt === null && launch.attempts === seen.attempts ? fn(tx, launch) : undefined;
  });
}

export async function attemptFirst(site: Site, { launch, request, nodes, sendBy }: Sealed): Promise<void> {
  const { limiter } = site.link;
  limiter.take('launch');
  limiter.take('instances', nodes);
  const outcome = await send(site, request, sendBy);
  if (outcome.kind === 'done') {
    limiter.take('instances', outcome.instances.length - nodes);
    // The cloud's bucket is emptier than ours, as after a restart: ask for less.
    if (outcome.shortfall?.kind === 'throttled' && outcome.shortfall.code !== NOT_SENT)
      limiter.lowerTo('instances', nodes / 2);
  }
  await whileCurrent(site, launch, (tx, current) => recordOutcome(site, tx, current, outcome));
}

async function mayRepeat(site: Site, tx: Tx, launch: Launch, { replay }: Traits): Promise<boolean> {
  if (replay === 'never' || launch.handle !== null || launch.attempts >= MAX_ATTEMPTS) return false;
  if (
    site.link.limiter.waitFor('launch') ||
    (await Pauses.read(tx)).covers(launch) ||
    (await getMeta(tx, 'recovering'))
  )
    return false;
  const members = await nodesOfLaunch(tx, { launchId: launch.id });
  // A forgotten member has no slot any more.
  if (members.some((node) => node.state === 'terminated' && node.instanceId === null)) return false;
  return members.some((node) => node.state === 'pending' && node.instanceId === null);
}

/** Works toward the outcome of an open launch: by look-up first, and then by repeating the same key. */
export async function follow(site: Site, id: string): Promise<void> {
  const { core, link, duty, active } = site;
  const launch = await core.ledger.read((db) => launchById(db, id));
  if (!launch?.request) return;
  const request = active.box.open(id, launch.request);
  const handle = launch.handle === null ? undefined : (JSON.parse(launch.handle) as Json);
  const traits = await link.provider().then(
    (provider) => provider.traits,
    () => undefined,
  );
  if (request === undefined || !traits) {
    // Without its key or its adapter, only a listing can settle it.
    await whileCurrent(site, launch, (tx, current) => recordOutcome(site, tx, current, { kind: 'unknown' }));
    return;
  }

  let found = await link
    .call('settle', (provider, call) => provider.follow(request, handle, call), { signal: duty.signal, errorOf })
    .then(checked, (error: unknown): Outcome => ({ kind: 'unknown', error: asCloudError(error) }));
  // The failure of one attempt says nothing about another, which may arrive later.
  if (isRefusal(found) && launch.attempts > 1) found = { kind: 'unknown', error: found.shortfall };

  const repeat = await whileCurrent(site, launch, async (tx, current) => {
    await recordOutcome(site, tx, current, found);
    const after = await launchById(tx, id);
    if (found.kind !== 'unknown' || after?.settledAt !== null || !(await mayRepeat(site, tx, after, traits)))
      return undefined;
    const window = sendWindow(active.config.timing);
    const quietAt = Math.max(after.quietAt, core.clock.now() + window + active.config.timing.callTimeout);
    const attempts = after.attempts + 1;
    const sendBy = core.clock.elapsed() + window;
    await updateLaunch(tx, { id, attempts, quietAt });
    return { launch: { ...after, attempts }, quietBefore: after.quietAt, sendBy };
  });
  if (!repeat) return;

  link.limiter.take('launch');
  const outcome = await send(site, request, repeat.sendBy);
  await whileCurrent(site, repeat.launch, async (tx, current) => {
    if (!isRefusal(outcome)) return recordOutcome(site, tx, current, outcome);
    // A repeat's error proves nothing about the attempts before it, and adds no doubt of its own.
    await updateLaunch(tx, { id, quietAt: repeat.quietBefore });
  });
}
