import type { Db } from '../sql.js';
import { writeSqlite } from '../sqlite.js';
import type { Manifest } from './copy.js';

/** What makes an SQLite file a backup. It is a row of `meta`, and no part of the ledger. */
export interface Label {
  source: string;
  takenAt: number;
  /** Absent where a file was copied whole. */
  manifest?: Manifest;
}

export const LABEL_KEY = 'backup';

export async function readLabel({ query }: Db): Promise<Label | undefined> {
  const [row] = await query<{ value: string }>(`select value from meta where key = '${LABEL_KEY}'`);
  return row && (JSON.parse(row.value) as Label);
}

export async function labelFile(path: string, label: Label): Promise<void> {
  await writeSqlite(path, (query) =>
    query('insert into meta values (?, ?) on conflict do nothing', [LABEL_KEY, JSON.stringify(label)]),
  );
}
