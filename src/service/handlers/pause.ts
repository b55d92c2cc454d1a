import type { Config } from '../../config/types.js';
import { covers, type Scope } from '../../domain/caps.js';
import { MusterError } from '../../domain/errors.js';
import { forgiveFailures } from '../../fleet/lifecycle.js';
import { Pauses } from '../../fleet/pauses.js';
import { dropPause, putPause } from '../../ledger/brakes.js';
import { appendEvent } from '../../ledger/events.js';
import { type Handlers, poolFor, requireEveryPool, writing } from '../context.js';
import type { Caller } from '../muster.js';
import type { Input } from '../operations/index.js';

function scopesOf(caller: Caller, config: Config, { pool, provisioner }: Input<'pause'>): Scope[] {
  if (pool === undefined || provisioner !== undefined) requireEveryPool(caller);
  if (provisioner !== undefined && !config.provisioners.has(provisioner)) {
    throw new MusterError('invalid_argument', `There is no provisioner ${JSON.stringify(provisioner)}`);
  }
  const scopes: Scope[] = [];
  if (pool !== undefined) scopes.push(`pool:${poolFor(caller, config, pool).name}`);
  if (provisioner !== undefined) scopes.push(`provisioner:${provisioner}`);
  return scopes.length ? scopes : ['all'];
}

export const pauseHandlers = {
  pause: (context, input) =>
    writing(context, async (tx, config) => {
      const { name: actor } = context.caller;
      for (const scope of scopesOf(context.caller, config, input)) {
        await putPause(tx, { scope, actor, since: tx.now });
        await appendEvent(tx, {
          type: 'paused',
          actor,
          pool: input.pool,
          message: `${actor} paused ${scope}`,
          details: { scope },
        });
      }
      tx.wake('all');
      return { paused: [...(await Pauses.read(tx)).scopes] };
    }),

  resume: (context, input) =>
    writing(context, async (tx, config) => {
      const { name: actor } = context.caller;
      for (const scope of scopesOf(context.caller, config, input)) {
        for (const paused of (await Pauses.read(tx)).scopes) {
          if (scope === 'all' || paused === scope) await dropPause(tx, { scope: paused });
        }
        for (const pool of config.pools.values()) {
          const places = pool.machines.map((machine) => ({ pool: pool.name, provisioner: machine.provisioner.name }));
          if (places.some((place) => covers(scope, place))) await forgiveFailures(tx, pool.name);
        }
        await appendEvent(tx, {
          type: 'resumed',
          actor,
          pool: input.pool,
          message: `${actor} resumed ${scope}`,
          details: { scope },
        });
      }
      tx.wake('all');
      return { paused: [...(await Pauses.read(tx)).scopes] };
    }),
} satisfies Partial<Handlers>;
