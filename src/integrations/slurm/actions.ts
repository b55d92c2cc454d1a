import { z } from 'zod';
import type { Role } from '../../domain/states.js';
import type { Core } from '../../fleet/core.js';
import { readPoolState } from '../../fleet/pool-state.js';
import { requireRole } from '../../service/dispatch.js';
import type { Caller } from '../../service/muster.js';
import { identifier, nothing } from '../../service/operations/declare.js';
import { validate } from '../../service/validate.js';
import { MAX_NAMES } from './hostlist.js';
import { type Asker, poolsFor, resume, status, suspend } from './power.js';
import type { Action, Actions } from './protocol.js';
import { KEY } from './settings.js';
import { layoutOf } from './slurm-conf.js';

const names = z.array(identifier).max(MAX_NAMES);
const resumeInput = z.strictObject({ names, jobs: z.array(names).max(MAX_NAMES).optional() });
const suspendInput = z.strictObject({ names });
const statusInput = suspendInput.partial();

type Handlers = { [A in Action]: { role: Role; run(asker: Asker, body: unknown): Promise<Actions[A]['output']> } };

const HANDLERS: Handlers = {
  resume: {
    role: 'scheduler',
    run(asker, body) {
      const { ledger, configs } = asker.core;
      const input = validate(resumeInput, body);
      return ledger.write(async (tx) => ({
        nodes: await resume(asker, tx, (await configs.current(tx)).config, input),
      }));
    },
  },
  suspend: {
    role: 'scheduler',
    run(asker, body) {
      const { ledger, configs } = asker.core;
      const input = validate(suspendInput, body);
      return ledger.write(async (tx) => ({
        nodes: await suspend(asker, tx, (await configs.current(tx)).config, input.names),
      }));
    },
  },
  status: {
    role: 'viewer',
    run(asker, body) {
      const { ledger, configs } = asker.core;
      const input = validate(statusInput, body);
      return ledger.read(async (db) => ({
        nodes: await status(asker, db, (await configs.current(db)).config, input.names),
      }));
    },
  },
  layout: {
    role: 'viewer',
    run({ core, caller }, body) {
      validate(nothing, body);
      return core.ledger.read(async (db) => {
        const { config } = await core.configs.current(db);
        const pools = [];
        for (const each of poolsFor(caller, config)) {
          const { options } = await readPoolState(db, config, each.pool, core.clock.now());
          const offers = options.map(({ offer }) => offer);
          pools.push(layoutOf(each, offers));
        }
        return { pools };
      });
    },
  },
};

export const ACTIONS = Object.keys(HANDLERS) as Action[];

/** Only here does a token act as the owner of a Slurm pool, and only on the names in that pool's range. */
export async function act<A extends Action>(
  core: Core,
  action: A,
  caller: Caller,
  body: unknown,
): Promise<Actions[A]['output']> {
  const handler: Handlers[A] = HANDLERS[action];
  requireRole(caller, handler.role);
  return handler.run({ core, caller: { ...caller, integration: KEY } }, body ?? {});
}
