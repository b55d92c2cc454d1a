import { existsSync, readdirSync, readFileSync, statSync, truncateSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import Sqlite from 'better-sqlite3';
import { expect, it, onTestFinished } from 'vitest';
import { readManifest } from '../../src/ledger/backup/copy.js';
import { appendEvent, listEvents } from '../../src/ledger/events.js';
import { putLease } from '../../src/ledger/leases.js';
import { markListed } from '../../src/ledger/listings.js';
import { getMeta } from '../../src/ledger/meta.js';
import { type FakeEc2, startEc2 } from '../fakes/ec2.js';
import { folderWith, muster } from './cli.js';
import { counters, insertNodes, nodeNamed, openForTest } from './ledger-suite.js';
import { type InProcessService, startInProcess } from './service.js';
import { waitFor } from './wait.js';

export const ACCESS = {
  secretKey: { env: 'KEY' },
  auth: { tokens: [{ name: 'ops', role: 'admin', token: { env: 'OPS_TOKEN' } }] },
};
export const ACCESS_ENV = { KEY: 'k'.repeat(64), OPS_TOKEN: 'the-token-of-ops' };

/** One pool `cpu` on the fake EC2, whose nodes register once they run. */
export function configOnEc2(ec2: FakeEc2, database: string, maxNodes: number, timing: object = {}) {
  const machine = { provisioner: 'aws', type: ec2.type, cpu: 2, memory: '4Gi', gpu: 0, costPerHour: 0.1 };
  return {
    database,
    secretKey: ACCESS.secretKey,
    server: { publicUrl: 'https://muster.test' },
    timing: { poll: '200ms', settle: '0s', orphanGrace: '0s', ...timing },
    provisioners: { aws: ec2.provisioner },
    pools: { cpu: { maxNodes, registerOn: 'running', machines: [machine] } },
  };
}

/** The command line in `dir`, on a configuration that names this database. None of its secrets is at hand. */
export function cliOn(dir: string, database: string) {
  const file = join(folderWith({ 'muster.yaml': JSON.stringify({ database, ...ACCESS }) }), 'muster.yaml');
  return (...args: string[]) => muster([...args, '--config', file], { cwd: dir });
}

export async function contentsOf(database: string) {
  const ledger = await openForTest(database);
  return ledger.read((db) => readManifest(db)).finally(ledger.close);
}

/** Three nodes, more records than a page holds, and events whose newest were deleted. */
export async function fill(database: string, mark = 1) {
  const ledger = await openForTest(database);
  await ledger.write(async (tx) => {
    const nodes = ['a', 'größe', "o'; --"].map((name) => nodeNamed(name, { cpus: 2000, cost: 2 ** 40 }));
    await insertNodes(tx, nodes);
    for (let key = 0; key < 260; key++) await counters.put(tx, String(key), mark);
    await putLease(tx, { name: 'cluster', holder: 'old', epoch: 3, expiresAt: tx.now });
    await markListed(tx, { provisioner: 'a', firstAt: tx.now });
    await tx.query('delete from events');
  });
  await ledger.close();
}

const failure = (text: string) => ({ code: 1, stdout: '', stderr: expect.stringContaining(text) });

/** Backing up and restoring, on either database. */
export function backupSuite(newDatabase: () => Promise<string>) {
  async function backedUp() {
    const [dir, database] = [folderWith(), await newDatabase()];
    await fill(database);
    const cli = cliOn(dir, database);
    expect(await cli('backup', 'good.db')).toMatchObject({ code: 0, stdout: `${join(dir, 'good.db')}\n` });
    return { dir, database, cli };
  }

  it('restores every row and sequence, and begins a recovery', async () => {
    const { dir, database } = await backedUp();
    expect([readdirSync(dir), statSync(join(dir, 'good.db')).mode & 0o777]).toEqual([['good.db'], 0o600]);
    const target = await newDatabase();
    expect(await cliOn(dir, target)('restore', 'good.db')).toMatchObject({
      code: 0,
      stderr: expect.stringContaining('Never serve that too'),
    });

    const { meta: _, events: __, leases, listings, ...rest } = await contentsOf(database);
    expect([leases?.rows, listings?.rows, rest.records?.rows]).toEqual([1, 1, 260]);
    expect(await contentsOf(target)).toMatchObject({ ...rest, leases: { rows: 0 }, listings: { rows: 0 } });
    const ledger = await openForTest(target);
    for (const key of ['recovering', 'restoredAt'] as const) {
      expect(await ledger.read((db) => getMeta(db, key))).toMatch(/^\d+$/);
    }
    await ledger.write((tx) => insertNodes(tx, [nodeNamed('new')]));
    expect(await ledger.read((db) => listEvents(db, { direction: 'asc', limit: 9 }))).toMatchObject([
      { seq: 4, type: 'ledger.restored' },
      { seq: 5, nodeId: 'id-new' },
    ]);
  });

  it('copies one moment of a ledger that is being written', async () => {
    const { dir, database, cli } = await backedUp();
    const ledger = await openForTest(database);
    let done = false;
    const writing = (async () => {
      for (let n = 0; !done; n++) await ledger.write((tx) => insertNodes(tx, [nodeNamed(`n${n}`)]));
    })();
    await ledger.write((tx) => appendEvent(tx, { type: 'test', message: 'Before the backup' }));
    const { stdout } = await cli('backup', join(dir, 'live.db'), '-o', 'json').finally(() => (done = true));
    await writing;
    const { rows } = JSON.parse(stdout);
    expect(rows.events).toBe(rows.nodes - 3 + 1);
  });

  it('overwrites no file, and reports no success for wrong counters', async () => {
    const { dir, database, cli } = await backedUp();
    const good = readFileSync(join(dir, 'good.db'));
    const ledger = await openForTest(database);
    await ledger.write((tx) => tx.query('update usage set nodes = nodes - 1'));
    expect(await cli('backup', 'good.db')).toEqual(failure('exists, and was left as it is'));
    expect(await cli('backup', 'bad.db')).toEqual(failure("counters of cpu on a (waiting) don't match"));
    expect(readdirSync(dir)).toEqual([expect.stringMatching(/^bad\.db\.\w+\.unverified$/), 'good.db']);
    expect(readFileSync(join(dir, 'good.db')).equals(good)).toBe(true);
    expect(await cli('restore', readdirSync(dir)[0] as string)).toMatchObject({ code: 1 });
    expect(await cliOn(dir, await newDatabase())('backup', 'none.db')).toMatchObject({ code: 1 });
  });

  it('never restores over a ledger in use, nor unasked over a full one, and keeps what it replaces', async () => {
    const { dir } = await backedUp();
    const target = await newDatabase();
    await fill(target, 2);
    const cli = cliOn(dir, target);
    const before = await contentsOf(target);
    const serving = await openForTest(target);
    await serving.read((db) => counters.list(db));
    expect(await cli('restore', 'good.db', '--replace')).toEqual(failure('before a restore'));
    await serving.close();
    expect(await cli('restore', 'good.db')).toEqual(failure('is not empty. Add --replace'));
    expect(await contentsOf(target)).toEqual(before);

    const { replaced } = JSON.parse((await cli('restore', 'good.db', '--replace', '-o', 'json')).stdout);
    expect((await contentsOf(target)).records).not.toEqual(before.records);
    expect(await cli('restore', replaced, '--replace')).toMatchObject({ code: 0 });
    expect((await contentsOf(target)).records).toEqual(before.records);
  });

  it('changes nothing for a backup that is damaged, or is none', async () => {
    const { dir, database, cli } = await backedUp();
    const before = await contentsOf(database);
    const file = join(dir, 'bad.db');
    const edit = (sql: string) => () => new Sqlite(file).exec(sql).close();
    const damages: [() => unknown, string][] = [
      [edit("delete from records where key = '259'"), 'records has 259 rows instead of 260'],
      [edit("update nodes set name = 'b' where name = 'a'"), 'the rows of nodes have changed'],
      [edit('drop table claims'), 'the table claims is missing'],
      [edit("update meta set value = '99' where key = 'format'"), 'Upgrade Muster'],
      [edit("delete from meta where key = 'backup'"), 'is a ledger, not a backup'],
      [() => truncateSync(file, statSync(file).size / 2), 'malformed'],
      [() => truncateSync(file), 'is empty'],
      [() => writeFileSync(file, 'Not a database.\n'.repeat(9)), 'it is not an SQLite database'],
    ];
    for (const [damage, cause] of damages) {
      writeFileSync(file, readFileSync(join(dir, 'good.db')));
      damage();
      expect(await cli('restore', 'bad.db', '--replace')).toEqual(failure(cause));
      expect(existsSync(file)).toBe(true);
    }
    expect(await cli('restore', 'absent.db', '--replace')).toEqual(failure('There is no file'));
    expect(await contentsOf(database)).toEqual(before);
  });

  it('launches and deletes nothing until the listing, then counts and keeps newer instances for adoption', async () => {
    const ec2 = await startEc2();
    onTestFinished(() => ec2.close());
    const { model } = ec2;
    const [dir, database] = [folderWith(), await newDatabase()];
    const cli = cliOn(dir, database);
    let service: InProcessService;
    const start = async () => {
      const config = configOnEc2(ec2, database, 5);
      service = await startInProcess({ dir, config, env: { ...ec2.env, ...ACCESS_ENV } });
      onTestFinished(service.dispose);
    };
    const stop = () => service.stop();
    const ask = async (method: string, path: string, body?: object) => (await service.request(method, path, body)).body;
    const scale = (count: number) => ask('POST', '/v1/pools/cpu/scale', { count });
    const pool = () => ask('GET', '/v1/pools/cpu');
    const registered = (count: number) =>
      waitFor(`${count} nodes`, async () => (await pool()).counts.registered === count);
    const listings = (more: number, from = model.callCount('list')) =>
      waitFor('more listings', () => model.callCount('list') >= from + more);

    await start();
    const [doomed] = (await scale(2)).nodes;
    await registered(2);
    expect(await cli('backup', 'then.db')).toMatchObject({ code: 0 });
    await scale(2);
    await registered(4);
    const newer = model.all.slice(2).map(({ id }) => id);
    await stop();
    expect(await cli('restore', 'then.db', '--replace')).toMatchObject({ code: 0 });

    model.faults.add({ kind: 'fail', on: 'list', probability: 1 });
    const launches = model.callCount('launch');
    await start();
    // The ledger knows of two nodes, so it grants what the cloud has no room for under the cap.
    expect(await scale(3)).toMatchObject({ granted: 3 });
    await ask('DELETE', `/v1/nodes/${doomed.id}?force=true`);
    await listings(3);
    expect((await pool()).problems).toContainEqual(expect.objectContaining({ code: 'recovering' }));
    expect([model.callCount('launch'), model.callCount('remove')]).toEqual([launches, 0]);

    model.faults.clear();
    await registered(3);
    await listings(3);
    const { orphans } = await ask('GET', '/v1/orphans');
    expect(orphans.map((orphan: { instanceId: string }) => orphan.instanceId).sort()).toEqual(newer.toSorted());
    expect(await scale(1)).toMatchObject({ code: 'cap_reached' });
    for (const id of newer) expect(await ask('POST', `/v1/orphans/${id}/adopt`)).toMatchObject({ state: 'registered' });
    await registered(5);
    expect(newer.map((id) => model.get(id)?.state)).toEqual(['running', 'running']);
    expect(model.peak()).toBe(5);
  });
}
