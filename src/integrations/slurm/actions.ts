import type { Core } from '../../fleet/core.js';
import { readPoolState } from '../../fleet/pool-state.js';
import { requireRole } from '../../service/dispatch.js';
import type { Caller } from '../../service/muster.js';
import { validate } from '../../service/validate.js';
import { SLURM_OPERATIONS } from './operations.js';
import { type Asker, poolsFor, resume, status, suspend } from './power.js';
import type { Action, Actions } from './protocol.js';
import { KEY } from './settings.js';
import { layoutOf } from './slurm-conf.js';

type Handlers = {
  [A in Action]: (asker: Asker, input: Actions[A]['input'], core: Core) => Promise<Actions[A]['output']>;
};

const HANDLERS: Handlers = {
  resume: (asker, input, { ledger, configs }) =>
    ledger.write(async (tx) => ({ nodes: await resume(asker, tx, (await configs.current(tx)).config, input) })),

  suspend: (asker, { names }, { ledger, configs }) =>
    ledger.write(async (tx) => ({ nodes: await suspend(asker, tx, (await configs.current(tx)).config, names) })),

  status: (asker, { names }, { ledger, configs }) =>
    ledger.read(async (db) => ({ nodes: await status(asker, db, (await configs.current(db)).config, names) })),

  layout: ({ caller }, _input, { ledger, configs, clock }) =>
    ledger.read(async (db) => {
      const { config } = await configs.current(db);
      const pools = [];
      for (const each of poolsFor(caller, config)) {
        const { options } = await readPoolState(db, config, each.pool, clock.now());
        const offers = options.map(({ offer }) => offer);
        pools.push(layoutOf(each, offers));
      }
      return { pools };
    }),
};

export const ACTIONS = Object.keys(HANDLERS) as Action[];

/** Only here does a token act as the owner of a Slurm pool, and only on the names in that pool's range. */
export async function act<A extends Action>(
  core: Core,
  action: A,
  caller: Caller,
  body: unknown,
): Promise<Actions[A]['output']> {
  const operation = SLURM_OPERATIONS[action];
  requireRole(caller, operation.role);
  const input = validate(operation.input, body ?? {}) as Actions[A]['input'];
  return HANDLERS[action]({ core, caller: { ...caller, integration: KEY } }, input, core);
}
