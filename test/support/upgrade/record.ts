// Wrote test/fixtures/ledgers/format-1-fleet.*: the ledger of `makeHistory`, and the clouds and agents that go with it.
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import Sqlite from 'better-sqlite3';
import { FLEET, recordWorld } from './fixture.js';
import { emptyWorld, makeHistory } from './history.js';
import { checkOutReleased } from './released.js';

function dump(path: string) {
  const db = new Sqlite(path);
  const objects = db
    .prepare<[], Record<string, string>>("select type, name, sql from sqlite_master where name not like 'sqlite%'")
    .all();
  const inserts = objects
    .filter(({ type }) => type === 'table')
    .flatMap(({ name }) => {
      const columns = db.prepare('select name from pragma_table_info(?)').pluck().all(name);
      const values = columns.map((column) => `quote("${column}")`).join(" || ', ' || ");
      return db.prepare(`select 'insert into ${name} values (' || ${values} || ')' from ${name}`).pluck().all();
    });
  db.close();
  const title = '-- An SQLite ledger that version 0.1.0 was killed on, in mid-launch. Never edit it.';
  return `${title}\n${['begin', ...objects.map(({ sql }) => sql), ...inserts, 'commit'].join(';\n')};\n`;
}

const released = await checkOutReleased();
const folder = mkdtempSync(join(tmpdir(), 'muster-record-'));
try {
  const database = join(folder, 'ledger.db');
  const world = emptyWorld();
  const old = await released.serve(world, database);
  const before = await makeHistory(world, old);
  await old.kill();
  writeFileSync(`${FLEET}.sql`, dump(database), { flag: 'wx' });
  writeFileSync(`${FLEET}.json`, `${JSON.stringify({ ...recordWorld(world), before })}\n`, { flag: 'wx' });
} finally {
  released.remove();
  rmSync(folder, { recursive: true });
}
