import type { Config, Pool } from '../config/types.js';
import { MusterError } from '../model/errors.js';
import { ROLES, type Role } from '../model/states.js';

export interface Caller {
  name: string;
  role: Role;
  /** The only pools that it may see or change. */
  pools?: readonly string[];
  /** It orders for this team, and sees no other's nodes. */
  team?: string;
  /** Set for a token that an admin has issued. */
  tokenHash?: string;
  /** Set by an integration, which may size the pools that it owns. */
  integration?: string;
}

export function requireRole(caller: Caller, role: Role): void {
  if (ROLES.indexOf(caller.role) >= ROLES.indexOf(role)) return;
  throw new MusterError('forbidden', `This needs the role ${role}, and the token ${caller.name} has ${caller.role}`);
}

export function mayUse(caller: Caller, pool: string): boolean {
  return caller.pools?.includes(pool) ?? true;
}

/** To a team's caller, all that is not its team's does not exist. */
export function isInTeam(caller: Caller, { team }: { team: string }): boolean {
  return !caller.team || caller.team === team;
}

export function maySee(caller: Caller, thing: { pool: string; team: string }): boolean {
  return mayUse(caller, thing.pool) && isInTeam(caller, thing);
}

export function requireNoTeam({ name, team }: Caller): void {
  if (team)
    throw new MusterError('forbidden', `The token ${name} is limited to the team ${team}, and this concerns all`);
}

export function requireAccess(caller: Caller, pool: string): void {
  if (!mayUse(caller, pool))
    throw new MusterError('forbidden', `The token ${caller.name} may not use the pool ${pool}`);
}

export function requireWholeFleet(caller: Caller): void {
  requireNoTeam(caller);
  if (caller.pools)
    throw new MusterError('forbidden', `The token ${caller.name} is limited to some pools, and this concerns all`);
}

export function poolFor(caller: Caller, config: Config, name: string): Pool {
  const pool = config.pools.get(name);
  if (pool) {
    requireAccess(caller, name);
    return pool;
  }
  const known = [...config.pools.keys()].filter((other) => mayUse(caller, other));
  const hint = known.length ? ` The pools are: ${known.slice(0, 20).join(', ')}${known.length > 20 ? ', …' : ''}` : '';
  throw new MusterError('pool_not_found', `There is no pool ${JSON.stringify(name)}.${hint}`);
}

export function refusalToSize(caller: Caller, { name, owner }: Pool): MusterError | undefined {
  if (!owner || owner === caller.integration) return undefined;
  return new MusterError('pool_owned', `The pool ${name} is sized by ${owner} alone`);
}

export function requireOwner(caller: Caller, pool: Pool): void {
  const refusal = refusalToSize(caller, pool);
  if (refusal) throw refusal;
}
