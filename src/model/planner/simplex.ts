import type { Effort } from './effort.js';

export interface Column {
  cost: number;
  entries: { row: number; amount: number }[];
}

interface Row<C> {
  basic: C;
  value: number;
  /** Its row of the inverse of the basis. */
  inverse: Float64Array;
}

const PIVOT_TOLERANCE = 1e-7;

/**
 * The revised simplex method, for a program whose columns arrive one by one. It is feasible after every step, so it
 * can stop whenever its budget ends. A solver library would neither pause nor count its work.
 */
export class Simplex<C extends Column> {
  private readonly rows: Row<C>[];
  private readonly duals: Float64Array;

  /** Starts from a unit column for each row, at that row's right-hand side. */
  constructor(
    start: readonly { column: C; value: number }[],
    private readonly effort: Effort,
  ) {
    this.rows = start.map(({ column, value }, index) => {
      const inverse = new Float64Array(start.length);
      inverse[index] = 1;
      return { basic: column, value, inverse };
    });
    this.duals = new Float64Array(start.map(({ column }) => column.cost));
    effort.spent += start.length ** 2 / 8;
  }

  dual(row: number): number {
    return this.duals[row] ?? 0;
  }

  /** What one unit of this column would add to the objective. */
  reducedCost({ cost, entries }: Column): number {
    let reduced = cost;
    for (const { row, amount } of entries) reduced -= this.dual(row) * amount;
    return reduced;
  }

  /** Brings a column into the basis. False if rounding has left nothing to pivot on. */
  enter(column: C): boolean {
    const moves: { row: Row<C>; rate: number }[] = [];
    let pivot: (typeof moves)[number] | undefined;
    let step = Number.POSITIVE_INFINITY;
    for (const row of this.rows) {
      let rate = 0;
      for (const entry of column.entries) rate += (row.inverse[entry.row] ?? 0) * entry.amount;
      if (Math.abs(rate) < 1e-12) continue;
      const move = { row, rate };
      moves.push(move);
      if (rate < PIVOT_TOLERANCE) continue;
      const ratio = Math.max(0, row.value) / rate;
      if (ratio < step || (ratio === step && rate > (pivot?.rate ?? 0))) [pivot, step] = [move, ratio];
    }
    this.effort.spent += (this.rows.length * (moves.length + column.entries.length)) / 4;
    if (!pivot) return false;
    const leaving = pivot.row;
    addTimes(this.duals, leaving.inverse, this.reducedCost(column) / pivot.rate);
    for (const { row, rate } of moves) {
      if (row === leaving) continue;
      addTimes(row.inverse, leaving.inverse, -rate / pivot.rate);
      row.value -= rate * step;
    }
    for (let at = 0; at < leaving.inverse.length; at++) leaving.inverse[at] = (leaving.inverse[at] ?? 0) / pivot.rate;
    leaving.basic = column;
    leaving.value = step;
    return true;
  }

  solution(): { column: C; value: number }[] {
    return this.rows.map(({ basic, value }) => ({ column: basic, value }));
  }
}

function addTimes(target: Float64Array, source: Float64Array, factor: number): void {
  for (let at = 0; at < target.length; at++) target[at] = (target[at] ?? 0) + (source[at] ?? 0) * factor;
}
