import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, it } from 'vitest';
import { Pauses } from '../../src/fleet/pauses.js';
import { backupSuite, cliOn, contentsOf, fill } from '../support/backup-suite.js';
import { folderWith, muster } from '../support/cli.js';
import { newSqlite, openForTest } from '../support/ledger-suite.js';

describe('backups of SQLite', () => {
  backupSuite(newSqlite);

  it('need no configuration, say which secrets they lack, and are never served as they are', async () => {
    const [cwd, elsewhere] = [folderWith(), folderWith()];
    await fill(join(cwd, '.muster/ledger.db'));
    const file = join(cwd, 'b.db');
    expect((await muster(['backup', file], { cwd })).stderr).toMatch(/Keep a copy of \S+secret-key and \S+admin-token/);
    await expect(openForTest(file)).rejects.toThrow('is a backup');
    const { code, stderr } = await muster(['restore', file], { cwd: elsewhere });
    expect([code, stderr]).toEqual([0, expect.stringContaining('secret-key is missing')]);
  });

  it('can be restored paused', async () => {
    const path = await newSqlite();
    await fill(path);
    const cli = cliOn(folderWith(), path);
    await cli('backup', 'b.db');
    await cli('restore', 'b.db', '--replace', '--pause');
    expect((await (await openForTest(path)).read(Pauses.read)).covers({ pool: 'cpu' })).toBe(true);
  });

  it("replace a ledger that can't be read, and keep its bytes", async () => {
    const path = await newSqlite();
    await fill(path);
    const cli = cliOn(folderWith(), path);
    await cli('backup', 'b.db');
    const broken = readFileSync(path).fill(7, 0, 9000);
    writeFileSync(path, broken);
    expect(await cli('restore', 'b.db')).toMatchObject({ code: 1 });
    const { replaced } = JSON.parse((await cli('restore', 'b.db', '--replace', '-o', 'json')).stdout);
    expect(readFileSync(replaced).equals(broken)).toBe(true);
    expect((await contentsOf(path)).nodes?.rows).toBe(3);
  });

  it('move a ledger to one place only, and never onto itself', async () => {
    const [dir, path, target] = [folderWith(), await newSqlite(), await newSqlite()];
    await fill(path);
    const move = async (to: string) => (await cliOn(dir, to)('restore', path, '--move')).stderr;
    expect(await move(path)).toContain('is the configured database itself');
    expect(await move(target)).toContain('Moved and verified');
    expect(await move(await newSqlite())).toContain(`has already been moved to ${target}`);
    await expect(openForTest(path)).rejects.toThrow("can't be served again");
  });
});
