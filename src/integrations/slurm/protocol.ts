import type { NodeView } from '../../service/operations/views.js';

/* What `muster slurm` and the service say to each other, at `POST /v1/slurm/{action}`. */

/** Where one of Slurm's names stands. */
export interface Standing {
  name: string;
  /** The newest node of that name. */
  node?: NodeView;
  /** Its pool leaves it to Slurm to say that the node is up. */
  needsRegistering?: boolean;
  /** Why nothing was done for it. */
  refused?: string;
  /** It has no slot yet, but will once the nodes that are going have gone. */
  retry?: boolean;
}

/** What slurm.conf needs to know of a pool. Sizes are what every one of its machines has, less `reserved`. */
export interface PoolLayout {
  name: string;
  hostlist: string;
  names: number;
  maxNodes: number;
  registrationTimeoutMs: number;
  cpus?: number;
  memoryMib?: number;
  gpus?: number;
}

type Standings = { nodes: Standing[] };

export interface Actions {
  /** `jobs` has the names that each job waits for. */
  resume: { input: { names: string[]; jobs?: string[][] }; output: Standings };
  suspend: { input: { names: string[] }; output: Standings };
  /** Without `names`, every name that the caller may use. */
  status: { input: { names?: string[] }; output: Standings };
  layout: { input: Record<string, never>; output: { pools: PoolLayout[] } };
}

export type Action = keyof Actions;

/** Not on its way out. One that an admin has only drained stays. */
export function isStaying({ state, reason }: Pick<NodeView, 'state'> & { reason?: string | null }): boolean {
  return state === 'pending' || state === 'registered' || (state === 'draining' && reason === 'drained');
}
