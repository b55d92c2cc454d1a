import { allPauses } from '../ledger/brakes.js';
import { type Db, EVERY_ROW } from '../ledger/sql.js';
import { covers, type Place } from '../model/caps.js';
import { REASONS, type Reason } from '../model/states.js';

export class Pauses {
  constructor(readonly scopes: readonly string[]) {}

  static async read(db: Db): Promise<Pauses> {
    return new Pauses((await allPauses(db)).map((pause) => pause.scope));
  }

  covers(place: Partial<Place>): boolean {
    return this.scopes.some((scope) => covers(scope, place));
  }

  /** How many rows to read for `wanted` that no pause covers, where the paused ones may come first. */
  reach(wanted: number): number {
    return this.scopes.length ? EVERY_ROW : wanted;
  }

  /** A pause holds back what Muster decided by itself, and never what a caller asked for. */
  holdsBack(place: Place, reason: Reason | null): boolean {
    return !(reason && REASONS[reason].asked) && this.covers(place);
  }
}
