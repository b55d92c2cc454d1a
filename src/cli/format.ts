import { formatDuration } from '../model/units.js';
import { systemClock } from '../runtime/clock.js';
import { safeLine } from './terminal.js';

type Cell = string | number | undefined | false;

/** Headings, and how to get each one's cell from a row. */
export type Columns<Row> = Record<string, (row: Row) => Cell>;

function isEmpty(cell: Cell): boolean {
  return cell === undefined || cell === false || cell === '';
}

function align(rows: string[][]): string {
  const widths: number[] = [];
  for (const row of rows) {
    for (const [index, cell] of row.entries()) widths[index] = Math.max(widths[index] ?? 0, cell.length);
  }
  const pad = (cell: string, index: number): string => cell.padEnd(widths[index] ?? 0);
  return rows.map((row) => row.map(pad).join('  ').trimEnd()).join('\n');
}

/** An empty cell is `-`, so that a column has the same place in every row. No rows give no text. */
export function table<Row>(rows: readonly Row[], columns: Columns<Row>): string {
  if (rows.length === 0) return '';
  const getters = Object.values(columns);
  const text = (cell: Cell): string => (isEmpty(cell) ? '-' : safeLine(String(cell)));
  return align([Object.keys(columns), ...rows.map((row) => getters.map((get) => text(get(row))))]);
}

/** A label and its value on each line, without the empty ones. */
export function facts(values: Record<string, Cell>): string {
  const given = Object.entries(values).filter(([, value]) => !isEmpty(value));
  return align(given.map(([label, value]) => [`${safeLine(label)}:`, safeLine(String(value))]));
}

export function section(title: string, body: string): string {
  return body && `${safeLine(title)}:\n${body.replace(/^(?=.)/gm, '  ')}`;
}

export function paragraphs(...parts: (string | undefined)[]): string {
  return parts.filter(Boolean).join('\n\n');
}

export function age(time: string): string {
  const seconds = Math.floor((systemClock.now() - Date.parse(time)) / 1000);
  return formatDuration(Math.max(0, seconds) * 1000);
}

/** Cents, and more digits where a small price needs them. */
export function money(amount: number | undefined): string | undefined {
  return amount?.toFixed(4).replace(/0{1,2}$/, '');
}

export function gibibytes(mib: number | undefined): string | undefined {
  return mib === undefined ? undefined : `${Number((mib / 1024).toFixed(2))}Gi`;
}

export function counted(count: number, noun: string): string {
  return `${count} ${noun}${count === 1 ? '' : 's'}`;
}
