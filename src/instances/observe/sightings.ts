import type { Instance as CloudInstance } from '../../clouds/provider.js';
import type { Config, Pool } from '../../config/types.js';
import { strikeFor } from '../../fleet/setbacks.js';
import { endCharges } from '../../ledger/charges.js';
import { appendEvents, type NewEvent } from '../../ledger/events.js';
import { changeInstances, type InstanceChange, rereadInstances } from '../../ledger/instances.js';
import { launchById } from '../../ledger/launches.js';
import type { Tx } from '../../ledger/ledger.js';
import { nodesById, nodesOfOrders } from '../../ledger/nodes.js';
import type { Instance } from '../../model/instance.js';
import { groupBy } from '../../model/lists.js';
import { isDormant, type Node, reasonOf, stateOf } from '../../model/node.js';
import { failBoot, lose, mayBeRelaunched, register } from '../../nodes/boot.js';
import { changeNodes, eventAbout } from '../../nodes/change.js';
import { addressesOf, benchRefusal, relaunch } from '../launch/outcome.js';
import { type Account, explain } from '../provisioner.js';
import { absenceIsProof, type Sighting } from './evidence.js';

type Fate = 'refused' | 'relaunched' | 'launch_failed' | 'preempted' | 'stopped' | 'vanished';

interface Loss {
  node: Node;
  seen: CloudInstance | undefined;
  fate: Fate;
  message: string | undefined;
}

/** `unstarted` remembers, by order, whether no member of a gang has begun its work. */
async function fateOf(
  tx: Tx,
  node: Node,
  seen: CloudInstance | undefined,
  unstarted: Map<string, boolean>,
): Promise<Fate> {
  const hasJoined = ({ run }: Node): boolean => !!run?.agent.keyHash;
  if (seen?.preempted || reasonOf(node) === 'preempted') return 'preempted';
  if (node.phase === 'booting' && (seen?.error || seen?.state === 'failed')) {
    return seen.error && seen.error.kind !== 'unknown' && !hasJoined(node) ? 'refused' : 'launch_failed';
  }
  // A listing may show a VM that the cloud then rolls back. A gang that has not started can still be launched whole.
  if (node.gang && !unstarted.has(node.orderId)) {
    const members = await nodesOfOrders(tx, [node.orderId]);
    unstarted.set(
      node.orderId,
      members.every((member) => stateOf(member) === 'pending' && !hasJoined(member)),
    );
  }
  if (node.gang && unstarted.get(node.orderId)) return 'relaunched';
  return seen?.state === 'stopped' || seen?.state === 'failed' ? 'stopped' : 'vanished';
}

async function applyLosses(account: Account, tx: Tx, config: Config, losses: readonly Loss[]): Promise<void> {
  const launchOf = ({ fate, node }: Loss): unknown => fate === 'refused' && node.run?.launchId;
  for (const alike of groupBy(
    losses,
    (loss) => `${loss.node.pool} ${loss.fate} ${launchOf(loss)} ${loss.message}`,
  ).values()) {
    const { node, seen, fate, message } = alike[0] as Loss;
    // Relaunching one gang member changes the others.
    const nodes = (
      await nodesById(
        tx,
        alike.map((loss) => loss.node.id),
      )
    ).filter(({ phase }) => phase !== 'relaunching');
    const pool = config.pools.get(node.pool) as Pool;
    const launch = fate === 'refused' ? await launchById(tx, node.run?.launchId) : undefined;
    if (launch && seen?.error) await benchRefusal(account, tx, launch, seen.error);
    if (fate === 'relaunched') await strikeFor(tx, config, nodes, 'boot', 'Its instance ended before its gang was up');
    if (fate === 'refused' || fate === 'relaunched') await relaunch(tx, nodes);
    else if (fate === 'launch_failed')
      await failBoot(tx, config, pool, nodes, fate, message ?? 'The cloud could not start it');
    else await lose(tx, config, pool, nodes, { reason: fate, message, force: true });
  }
}

/** A cloud may show a spare as stopped for a while after its start. */
function mayLookStopped(account: Account, node: Node, askedAt: number): boolean {
  const startedAt = node.run?.startedAt ?? null;
  return isDormant(node) || (startedAt !== null && !absenceIsProof(account, startedAt, askedAt));
}

function instanceChange(
  sighting: Sighting,
  instance: Instance,
  node: Node,
): { change?: InstanceChange; news?: NewEvent } {
  if (sighting.kind === 'ended' || sighting.kind === 'awake') return {};
  if (sighting.kind === 'missing') {
    const message = `The cloud does not show the instance of ${node.name} running. The node stays while its agent is heard`;
    const news: NewEvent | undefined = instance.phase === 'missing' ? undefined : { type: 'node.missing', message };
    return { change: { instance, event: { type: 'unseen', heardAt: sighting.heardAt } }, news };
  }
  const addresses = addressesOf(sighting.seen, instance);
  const { address, providerId } = addresses;
  const moved = address !== instance.address || providerId !== instance.providerId;
  const news: NewEvent | undefined = moved
    ? { type: 'node.address', message: `${node.name} is at ${address ?? providerId}` }
    : undefined;
  return { change: { instance, event: { type: 'seen', addresses } }, news };
}

/** A lost node only starts terminating here. Its slot is freed where every slot is: on the answer to a removal. */
export async function applySightings(
  account: Account,
  tx: Tx,
  config: Config,
  sightings: readonly Sighting[],
): Promise<void> {
  const fresh = new Map(
    (
      await rereadInstances(
        tx,
        sightings.map(({ instance }) => instance),
      )
    ).map((instance) => [instance.id, instance]),
  );
  const nodes = new Map(
    (
      await nodesById(
        tx,
        [...fresh.values()].flatMap(({ nodeId }) => nodeId ?? []),
      )
    ).map((node) => [node.id, node]),
  );
  const changes: InstanceChange[] = [];
  const events: NewEvent[] = [];
  const losses: Loss[] = [];
  const running: Node[] = [];
  const awake: Node[] = [];
  const vanished: { key: string; at: number }[] = [];
  const unstarted = new Map<string, boolean>();

  for (const sighting of sightings) {
    const instance = fresh.get(sighting.instance.id);
    if (instance?.orphan)
      changes.push({
        instance,
        event: { type: 'gone' },
        note: { type: 'orphan.gone', message: `${instance.id} is gone` },
      });
    const node = nodes.get(instance?.nodeId ?? '');
    // It may have moved on since the evidence was gathered.
    if (
      !instance ||
      !node ||
      node.phase === 'relaunching' ||
      instance.phase === 'removing' ||
      instance.phase === 'gone'
    )
      continue;

    const { change, news } = instanceChange(sighting, instance, node);
    if (change) changes.push(change);
    if (news) events.push(eventAbout(node, news));
    if (sighting.kind === 'awake') {
      if (node.phase === 'stopped') awake.push(node);
    } else if (sighting.kind === 'ended') {
      const { seen } = sighting;
      if (seen?.state === 'stopped' && mayLookStopped(account, node, sighting.askedAt)) continue;
      // One that is only stopped may still be billed.
      if (!seen || seen.state === 'going' || seen.state === 'gone')
        vanished.push({ key: node.id, at: instance.phase === 'missing' ? instance.since : tx.now });
      const message = seen?.error && explain(account.core, 'The cloud ended it', seen.error).message;
      losses.push({ node, seen, fate: await fateOf(tx, node, seen, unstarted), message });
    } else if (sighting.kind === 'alive' && sighting.seen.state === 'running' && node.phase === 'booting') {
      if (config.pools.get(node.pool)?.registerOn === 'running') running.push(node);
    }
  }

  for (const [at, alike] of groupBy(vanished, (each) => each.at))
    await endCharges(
      tx,
      alike.map(({ key }) => key),
      at,
    );
  await changeInstances(tx, changes);
  await appendEvents(tx, events);
  await changeNodes(
    tx,
    awake.map((node) => ({
      node,
      event: { type: 'wake' },
      note: { type: 'node.woken', message: `${node.name} runs, though Muster did not start it` },
    })),
  );
  await applyLosses(account, tx, config, losses);
  const ready: Node[] = [];
  for (const node of losses.length
    ? await nodesById(
        tx,
        running.map(({ id }) => id),
      )
    : running) {
    if (!(await mayBeRelaunched(tx, node))) ready.push(node);
  }
  await register(account.core, tx, ready);
}
