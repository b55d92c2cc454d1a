import type { Resources } from '../model/planner/resources.js';
import { records } from './records.js';
import type { Db } from './sql.js';

/** Room that is kept on one node for a claim that is to leave another. */
export interface KeptRoom {
  actor: string | null;
  claim: string;
  from: string;
  to: string;
  size: Resources;
  /** Set once its node drains. */
  until?: number;
}

/** A consolidation that is under way. */
export interface Move {
  /** The nodes that have yet to begin their drain. */
  from: string[];
  replacement?: string;
  rooms: KeptRoom[];
  /** For an hour, in millionths. */
  saving: number;
}

const moves = records<Move[]>('moves');

export async function readMoves(db: Db, pool: string): Promise<Move[]> {
  return (await moves.get(db, pool))?.value ?? [];
}

export async function hasMoves(db: Db): Promise<boolean> {
  return (await moves.list(db)).length > 0;
}

export function writeMoves(db: Db, pool: string, list: readonly Move[]): Promise<void> {
  return list.length > 0 ? moves.put(db, pool, [...list]) : moves.delete(db, pool);
}
