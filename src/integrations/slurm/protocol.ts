import type { z } from 'zod';
import type { NodeView } from '../../service/operations/views.js';
import type { poolLayout, SLURM_OPERATIONS, standing } from './operations.js';

/* What `muster slurm` and the service say to each other. It imports only types, so that those programs start soon. */

export type Standing = z.infer<typeof standing>;
export type PoolLayout = z.infer<typeof poolLayout>;

type Operations = typeof SLURM_OPERATIONS;
export type Action = keyof Operations;
export type Actions = {
  [A in Action]: { input: z.infer<Operations[A]['input']>; output: z.infer<Operations[A]['output']> };
};

/** Not on its way out. One that an admin has only drained stays. */
export function isStaying({ state, reason }: Pick<NodeView, 'state'> & { reason?: string | null }): boolean {
  return state === 'pending' || state === 'registered' || (state === 'draining' && reason === 'drained');
}
