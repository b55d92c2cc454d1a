import { setMaxListeners } from 'node:events';
import type { KubeConfig, V1Node, V1Pod } from '@kubernetes/client-node';
import { reasonOf } from '../../../model/node.js';
import type { Host } from '../../../service/host.js';
import { endedNodes, keyOf } from '../identity.js';
import type { Labels } from '../labels.js';
import { KubeClient } from './client.js';
import { Mirror } from './mirror.js';
import {
  CORDONED,
  type KubeNode,
  type KubePod,
  NODES,
  PODS,
  pathOf,
  toKubeNode,
  toKubePod,
  UNFINISHED,
} from './objects.js';

const RECHECK_STRANGERS_MS = 300_000;
const CLOCK_SKEW_MS = 60_000;

/** One connection to a cluster: its Nodes and placed pods as they are now, and the changes that Muster makes to Nodes. */
export class Cluster {
  readonly client: KubeClient;
  readonly nodes: Mirror<V1Node, KubeNode>;
  readonly pods: Mirror<V1Pod, KubePod>;
  readonly #stop = new AbortController();
  /** When each Node was last found not to be a former node of ours. */
  #foreign = new Map<string, number>();

  constructor(
    kubeConfig: KubeConfig,
    private readonly host: Host,
    onChange: () => void,
  ) {
    setMaxListeners(0, this.#stop.signal);
    this.client = new KubeClient(kubeConfig, host, this.#stop.signal);
    const placed = { fieldSelector: `spec.nodeName!=,${UNFINISHED}` };
    this.nodes = new Mirror({ path: NODES, query: {}, keep: toKubeNode }, this.client, host.clock, onChange);
    this.pods = new Mirror({ path: PODS, query: placed, keep: toKubePod }, this.client, host.clock, onChange);
  }

  get current(): boolean {
    return this.nodes.current && this.pods.current;
  }

  get fault(): string | undefined {
    return this.nodes.fault ?? this.pods.fault;
  }

  async close(): Promise<void> {
    this.#stop.abort();
    await Promise.all([this.nodes.ended, this.pods.ended]);
  }

  /** Sets the labels, and the cordon, unless they are so already. */
  async shape(kube: KubeNode, labels: Labels, cordon: boolean): Promise<void> {
    const changesCordon = cordon ? !kube.unschedulable : kube.cordonedByUs;
    const changed = Object.entries(labels).filter(([key, value]) => kube.labels[key] !== value);
    if (!changesCordon && changed.length === 0) return;
    const annotations = changesCordon ? { [CORDONED]: cordon ? 'true' : null } : {};
    // With the uid, a newer Node of the same name refuses the patch.
    const metadata = { uid: kube.uid, labels: Object.fromEntries(changed), annotations };
    await this.client.call('PATCH', pathOf(kube), { metadata, spec: changesCordon ? { unschedulable: cordon } : {} });
  }

  async delete(kube: KubeNode): Promise<void> {
    await this.client.call('DELETE', pathOf(kube), { preconditions: { uid: kube.uid } });
  }

  /** Those of the Nodes whose instance was ours, and is confirmed gone. */
  async leftBehind(strangers: readonly KubeNode[]): Promise<KubeNode[]> {
    const now = this.host.clock.elapsed();
    const checkedAt = (kube: KubeNode): number => this.#foreign.get(kube.uid) ?? -Infinity;
    const isDue = (kube: KubeNode): boolean => now - checkedAt(kube) > RECHECK_STRANGERS_MS;
    const named = strangers.filter((kube) => kube.providerId !== '');
    const keys = named.filter(isDue).map((kube) => keyOf(kube.providerId));
    const ended = await this.host.read((view) => endedNodes(view, keys));
    const isLeft = (kube: KubeNode): boolean => {
      const node = ended.get(keyOf(kube.providerId));
      // A forgotten instance may still run, and a host that was given back may have joined again.
      return (
        node?.phase === 'terminated' && reasonOf(node) !== 'forgotten' && kube.createdAt <= node.endedAt + CLOCK_SKEW_MS
      );
    };
    const foreign = named.filter((kube) => !isLeft(kube));
    this.#foreign = new Map(foreign.map((kube) => [kube.uid, isDue(kube) ? now : checkedAt(kube)]));
    return named.filter(isLeft);
  }
}
