import type { CatalogEntry } from '../../../clouds/provider.js';
import type { Config } from '../../../config/types.js';
import { KUBERNETES_CLAIM } from '../../../fleet/busy.js';
import type { Active } from '../../../fleet/configs.js';
import { Pauses } from '../../../fleet/pauses.js';
import { readPoolState } from '../../../fleet/pool-state.js';
import { claimNames } from '../../../ledger/claims.js';
import type { Node } from '../../../ledger/schema.js';
import type { Db } from '../../../ledger/sql.js';
import { messageOf } from '../../../model/errors.js';
import { REASONS } from '../../../model/states.js';
import type { Duty } from '../../../reconcile/duty.js';
import { NEVER, type Reconciler } from '../../../runtime/loop.js';
import { liveNodes } from '../identity.js';
import { hardwareLabels, poolLabels } from '../labels.js';
import { KEY, type Settings, settingsOf, watchesCluster } from '../settings.js';
import { hasStatus } from './client.js';
import { Cluster } from './cluster.js';
import { advanceDrain, type Progress, release } from './drain.js';
import { loadKubeConfig } from './kubeconfig.js';
import { NODES, toKubeNode } from './objects.js';
import { type Pair, pairUp } from './pairing.js';
import { poolFindings, publish, refused, unreachable } from './problems.js';
import { recordStanding } from './standing.js';

const CALLS_AT_ONCE = 8;
const WHILE_DRAINING_MS = 1000;
const AFTER_FAILURE_MS = 5000;

interface Fleet {
  config: Config;
  nodes: Node[];
  /** The ids of those that have our claim. */
  claimed: Set<string>;
  /** By `pool machine`. */
  offers: Map<string, CatalogEntry>;
  pauses: Pauses;
}

async function readFleet(db: Db, config: Config, now: number): Promise<Fleet> {
  const nodes = await liveNodes(db);
  const claims = [...(await claimNames(db, nodes))].filter(([, names]) => names.includes(KUBERNETES_CLAIM));
  const offers = new Map<string, CatalogEntry>();
  for (const pool of config.pools.values()) {
    const { options } = await readPoolState(db, config, pool, now);
    for (const { machine, offer } of options) offers.set(`${pool.name} ${machine.key}`, offer);
  }
  return { config, nodes, claimed: new Set(claims.map(([id]) => id)), offers, pauses: await Pauses.read(db) };
}

const drainOf = ({ node }: Pair): string => `${node.id} ${node.drain}`;

/** Keeps our nodes and the cluster's Nodes in step. */
export class Watcher implements Reconciler {
  readonly name = KEY;
  readonly topics = [KEY, 'events'];
  readonly background = true;
  #connection: { active: Active; cluster: Cluster } | undefined;
  #drains = new Map<string, Progress>();
  /** By Node: its last change failed, and is not tried again before this. */
  #failures = new Map<string, { message: string; until: number }>();

  constructor(private readonly duty: Duty) {
    duty.signal.addEventListener('abort', () => void this.#disconnect());
  }

  async pass(): Promise<number> {
    const { duty } = this;
    const { ledger, configs, clock } = duty.core;
    const active = await ledger.read((db) => configs.current(db));
    const settings = settingsOf(active.config);
    if (!watchesCluster(settings)) return this.#retire().then(() => NEVER);
    const cluster = await this.#connect(active, settings).catch(messageOf);
    const fleet = await ledger.read((db) => readFleet(db, active.config, clock.now()));
    const { config, nodes, claimed } = fleet;

    if (typeof cluster === 'string' || !cluster.current) {
      const fault = typeof cluster === 'string' ? cluster : cluster.fault;
      if (fault === undefined) return NEVER;
      await recordStanding(duty, pairUp(config, nodes, [], [], clock.now()).pairs, claimed);
      await publish(duty, [unreachable(fault)]);
      return NEVER;
    }

    const kubeNodes = [...cluster.nodes.items.values()];
    const { pairs, strangers } = pairUp(config, nodes, kubeNodes, cluster.pods.items.values(), clock.now());
    const draining = pairs.filter(
      ({ pool, node }) => node.state === 'draining' && pool.busyFrom === KEY && claimed.has(node.id),
    );
    this.#drains = new Map(draining.map(drainOf).map((key) => [key, this.#drains.get(key) ?? {}]));
    await recordStanding(duty, pairs, claimed);

    const jobs = new Map<string, () => Promise<unknown>>();
    for (const pair of pairs) if (pair.kube) jobs.set(pair.kube.uid, () => this.#tend(cluster, fleet, pair));
    for (const kube of await cluster.leftBehind(strangers)) jobs.set(kube.uid, () => cluster.delete(kube));
    jobs.set('absent', () => this.#releaseAbsent(cluster, fleet, draining));
    await this.#runAll(jobs);

    const findings = poolFindings(config, pairs, (pair) => this.#drains.get(drainOf(pair))?.obstacle, clock.now());
    const [failure] = [...this.#failures.values()].map(({ message }) => message).sort();
    await publish(duty, failure === undefined ? findings : [...findings, refused(failure)]);
    if (draining.some(({ kube }) => kube)) return clock.now() + WHILE_DRAINING_MS;
    return failure === undefined ? NEVER : clock.now() + AFTER_FAILURE_MS;
  }

  finish(): Promise<void> {
    return this.#disconnect();
  }

  async #connect(active: Active, settings: Settings): Promise<Cluster> {
    if (this.#connection?.active === active) return this.#connection.cluster;
    await this.#disconnect();
    const { core, wake } = this.duty;
    const cluster = new Cluster(await loadKubeConfig(core, active, settings), core, () => wake(KEY));
    this.#connection = { active, cluster };
    return cluster;
  }

  async #disconnect(): Promise<void> {
    const cluster = this.#connection?.cluster;
    this.#connection = undefined;
    await cluster?.close();
  }

  async #retire(): Promise<void> {
    await this.#disconnect();
    await publish(this.duty, []);
  }

  async #tend(cluster: Cluster, { config, offers, pauses }: Fleet, pair: Pair): Promise<void> {
    const { pool, node, kube } = pair;
    if (!kube) return;
    const hardware = hardwareLabels(config, pool, node, offers.get(`${pool.name} ${node.machine}`));
    const labels = { ...hardware, ...kube.labels, ...poolLabels(pool) };
    await cluster.shape(kube, labels, node.state === 'draining' || node.state === 'terminating');
    const progress = this.#drains.get(drainOf(pair));
    if (!progress) return;
    if (kube.unschedulable)
      await advanceDrain({ duty: this.duty, client: cluster.client, pauses }, pair, kube, progress);
    else progress.cordonedAt = undefined;
  }

  /** A node without a Node may be in another cluster, so no timer takes it. One that is deleted or lost may go. */
  async #releaseAbsent({ client }: Cluster, { config, nodes }: Fleet, draining: readonly Pair[]): Promise<void> {
    const mayGo = ({ node: { reason }, kube, doubt }: Pair): boolean =>
      !kube && !doubt && reason !== null && (REASONS[reason].asked || REASONS[reason].lost);
    const absent = new Set(draining.filter(mayGo).map(({ node }) => node));
    if (absent.size === 0) return;
    const { items } = await client.list(NODES, {}, toKubeNode);
    for (const pair of pairUp(config, nodes, items, [], this.duty.core.clock.now()).pairs) {
      if (absent.has(pair.node) && mayGo(pair)) await release(this.duty, pair);
    }
  }

  /** One Node's failure holds up no other. */
  async #runAll(jobs: ReadonlyMap<string, () => Promise<unknown>>): Promise<void> {
    const { clock } = this.duty.core;
    const before = this.#failures;
    this.#failures = new Map([...before].filter(([key, { until }]) => jobs.has(key) && until > clock.elapsed()));
    const queue = [...jobs].filter(([key]) => !this.#failures.has(key)).values();
    const work = async (): Promise<void> => {
      for (const [key, job] of queue) {
        if (!this.#connection?.cluster.current) return;
        await job().catch((error: unknown) => {
          // The Node has gone or been replaced, which the watch is about to show.
          if (hasStatus(error, 404, 409) || this.duty.signal.aborted) return;
          this.#failures.set(key, { message: messageOf(error), until: clock.elapsed() + AFTER_FAILURE_MS });
        });
      }
    };
    await Promise.all(Array.from({ length: CALLS_AT_ONCE }, work));
  }
}
