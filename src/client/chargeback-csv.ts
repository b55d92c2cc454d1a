import { stringify } from 'csv-stringify/browser/esm/sync';
import type { Output } from '../service/operations/index.js';

/** A cell that a spreadsheet would run as a formula gets a quote before it. */
export function chargebackCsv({ from, to, rows = [] }: Output<'getCost'>, by: readonly string[]): string {
  const columns = rows[0] ? Object.keys(rows[0].key) : by;
  const lines = rows.map(({ key, nodeHours, spent }) => [
    from,
    to,
    ...columns.map((column) => key[column]),
    nodeHours.toFixed(6),
    spent.toFixed(6),
  ]);
  // Some spreadsheets split at a semicolon or a tab too, and would find a formula after it.
  const options = { escape_formulas: true, quoted_match: /[;\t]/ };
  return stringify([['from', 'to', ...columns, 'nodeHours', 'spent'], ...lines], options);
}
