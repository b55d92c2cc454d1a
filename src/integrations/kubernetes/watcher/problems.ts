import type { Config } from '../../../config/types.js';
import type { Scope } from '../../../model/caps.js';
import type { LeasedHost, ProblemText } from '../../../service/host.js';
import { KEY } from '../settings.js';
import type { Pair } from './pairing.js';

/** A node that registers by its bootstrap does so before its kubelet has made a Node. */
const JOIN_GRACE_MS = 120_000;
const MOST_NAMED = 3;

export interface Finding extends ProblemText {
  scope: Scope;
  code: `${typeof KEY}_${string}`;
}

export function unreachable(cause: string): Finding {
  return {
    scope: 'all',
    // While this stands, no registration times out in a pool with `registerOn: kubernetes`.
    code: 'kubernetes_unreachable',
    message: `Kubernetes can't be watched, so its nodes count as busy: ${cause}`,
    remedy: "Check the API server, the kubeconfig and Muster's ClusterRole. Muster tries again by itself.",
  };
}

export function refused(cause: string): Finding {
  return {
    scope: 'all',
    code: 'kubernetes_refused',
    message: `A change in Kubernetes failed: ${cause}`,
    remedy: "Check Muster's ClusterRole and the cluster's admission rules. Muster tries again by itself.",
  };
}

function mismatch({ pool, node, kube, doubt }: Pair, now: number): string | undefined {
  if (kube || node.phase === 'terminating' || ![pool.busyFrom, pool.registerOn].includes(KEY)) return undefined;
  const overdue = now > (node.run?.registeredAt ?? now) + JOIN_GRACE_MS;
  return doubt ?? (overdue ? 'no Node has its provider id' : undefined);
}

export function poolFindings(
  config: Config,
  pairs: readonly Pair[],
  obstacleOf: (pair: Pair) => string | undefined,
  now: number,
): Finding[] {
  const kinds = [
    {
      code: 'kubernetes_unmatched',
      title: "Nodes that can't be matched to a Node stay, as if busy",
      remedy: "Delete a stale Node, or fix the kubelet's provider id. `muster nodes delete NAME --force` removes one.",
      why: (pair: Pair) => mismatch(pair, now),
    },
    {
      code: 'kubernetes_drain_blocked',
      title: "Drains are waiting for pods that can't be evicted",
      remedy: "Make room in the disruption budget, move the pod yourself, or set the pool's drainTimeout.",
      why: obstacleOf,
    },
  ] as const;
  return kinds.flatMap(({ code, title, remedy, why }) => {
    const affected = pairs.filter(why);
    return [...config.pools.keys()].flatMap((pool) => {
      const lines = affected.filter(({ node }) => node.pool === pool).map((pair) => `${pair.node.name} (${why(pair)})`);
      const more = lines.length > MOST_NAMED ? `, and ${lines.length - MOST_NAMED} more` : '';
      const message = `${title}: ${lines.sort().slice(0, MOST_NAMED).join(', ')}${more}`;
      return lines.length ? [{ scope: `pool:${pool}` as const, code, message, remedy }] : [];
    });
  });
}

/** Raises these problems, and clears the watcher's others. */
export async function publish(host: LeasedHost, findings: readonly Finding[]): Promise<void> {
  for (const { scope, code, message, remedy } of findings) {
    await host.report(scope, code, { message: host.storable(message), remedy });
  }
  for (const { scope, code } of await host.read((view) => view.problems())) {
    const stands = findings.some((finding) => finding.scope === scope && finding.code === code);
    if (code.startsWith(`${KEY}_`) && !stands) await host.report(scope as Scope, code, undefined);
  }
}
