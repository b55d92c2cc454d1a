import type { JSX } from 'preact';
import { ActionButton } from '../parts/controls.js';
import { type Action, useRole, useSession } from '../service/session.js';

/** The brake of one pool, or without `pool`, of them all. */
export function PauseButton({ pool, paused }: { pool?: string; paused: boolean }): JSX.Element | null {
  const { pools, team } = useSession().identity;
  if (!useRole('admin') || team || (pools && !pool)) return null;

  const name = pool ?? 'every pool';
  const action: Action = async (call) => {
    if (!paused) {
      await call('pause', { pool });
      return `Paused launches and automatic deletions in ${name}.`;
    }
    const left = (await call('resume', { pool })).paused.filter((scope) => !scope.startsWith('pool:'));
    if (pool && (await call('getPool', { pool })).paused) {
      return `${pool} is still held by a wider pause (${left.join(', ')}). Resume that one.`;
    }
    return `Resumed ${name}.`;
  };
  const verb = paused ? 'Resume' : 'Pause';
  return (
    <ActionButton label={pool && `${verb} ${pool}`} action={action}>
      {pool ? verb : `${verb} all`}
    </ActionButton>
  );
}
