import { type Caller, requireNoTeam, requireRole } from '../../access/scope.js';
import type { Host } from '../../service/host.js';
import { validate } from '../../service/validate.js';
import { SLURM_OPERATIONS } from './operations.js';
import { poolsFor, resume, status, suspend } from './power.js';
import type { Action, Actions } from './protocol.js';
import { KEY } from './settings.js';
import { assuredSize, layoutOf } from './slurm-conf.js';

type Handlers = {
  [A in Action]: (host: Host, caller: Caller, input: Actions[A]['input']) => Promise<Actions[A]['output']>;
};

const HANDLERS: Handlers = {
  resume: (host, caller, input) => host.write(async (edit) => ({ nodes: await resume(caller, edit, input) })),
  suspend: (host, caller, input) => host.write(async (edit) => ({ nodes: await suspend(caller, edit, input) })),
  status: (host, caller, { names }) => host.read(async (view) => ({ nodes: await status(caller, view, names) })),
  layout: (host, caller) =>
    host.read(async (view) => {
      const pools = [];
      for (const each of poolsFor(caller, view.config)) {
        const { options } = await view.pool(each.pool);
        pools.push(
          layoutOf(
            each,
            options.map(({ machine, spec }) => assuredSize(machine, spec)),
          ),
        );
      }
      return { pools };
    }),
};

export const ACTIONS = Object.keys(HANDLERS) as Action[];

/** Only here does a token act as the owner of a Slurm pool, and only on the names in that pool's range. */
export async function act<A extends Action>(
  host: Host,
  action: A,
  caller: Caller,
  body: unknown,
): Promise<Actions[A]['output']> {
  const operation = SLURM_OPERATIONS[action];
  requireRole(caller, operation.role);
  // Slurm's node names are one set, which can't be shared out among teams.
  requireNoTeam(caller);
  const input = validate(operation.input, body ?? {}) as Actions[A]['input'];
  return HANDLERS[action](host, { ...caller, integration: KEY }, input);
}
