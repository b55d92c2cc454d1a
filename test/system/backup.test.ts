import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, it, onTestFinished } from 'vitest';
import { startEc2 } from '../fakes/ec2.js';
import { ACCESS_ENV, backupSuite, cliOn, configOnEc2, contentsOf } from '../support/backup-suite.js';
import { folderWith, muster } from '../support/cli.js';
import { ledgerOfFormat, newSqlite } from '../support/ledger-suite.js';
import { PASSWORD, type Postgres, startPostgres } from '../support/postgres.js';
import { startInProcess } from '../support/service.js';
import { waitFor } from '../support/wait.js';

let postgres: Postgres;
beforeAll(async () => {
  postgres = await startPostgres();
});
afterAll(() => postgres.dispose());

describe('backups of PostgreSQL', () => backupSuite(() => postgres.createDatabase()));

it('carries a ledger of format 1 to PostgreSQL and back', async () => {
  const [dir, old, url, back] = [
    folderWith(),
    await ledgerOfFormat(1),
    await postgres.createDatabase(),
    await newSqlite(),
  ];
  const { nodes, launches, requests, claims, usage, pauses } = await contentsOf(await ledgerOfFormat(1));
  const runs = [
    await cliOn(dir, url)('restore', old, '--move'),
    await cliOn(dir, url)('backup', 'b.db'),
    await cliOn(dir, back)('restore', 'b.db'),
  ];
  expect(runs).toMatchObject([{ code: 0 }, { code: 0 }, { code: 0 }]);
  expect(nodes?.rows).toBe(3);
  expect(await contentsOf(back)).toMatchObject({ nodes, launches, requests, claims, usage, pauses });
  expect(JSON.stringify(runs) + readFileSync(join(dir, 'b.db')) + readFileSync(old)).not.toContain(PASSWORD);
});

it('moves a service that relied on a made key and token, which then serves the same nodes', async () => {
  const ec2 = await startEc2();
  onTestFinished(() => ec2.close());
  const [dir, url] = [folderWith(), await postgres.createDatabase()];
  const env = { ...ec2.env, ...ACCESS_ENV };
  const { secretKey: _, ...plain } = configOnEc2(ec2, '.muster/ledger.db', 3);
  const onSqlite = await startInProcess({ dir, env, config: plain });
  onTestFinished(onSqlite.dispose);
  const scale = ['POST', '/v1/pools/cpu/scale', { count: 2 }, { headers: { 'idempotency-key': 'once' } }] as const;
  await onSqlite.request(...scale);
  await waitFor('two instances', () => ec2.model.liveCount() === 2);
  writeFileSync(onSqlite.configFile, readFileSync(onSqlite.configFile, 'utf8').replace(/^auth:\n( .*\n)+/m, ''));
  expect((await onSqlite.request('POST', '/v1/config/reload')).body).toMatchObject({ revision: 2 });

  const config = { ...configOnEc2(ec2, url, 3), secretKey: { file: '.muster/secret-key' } };
  onSqlite.rewriteConfig(config);
  const move = () => muster(['restore', '.muster/ledger.db', '--move', '--config', 'muster.yaml'], { cwd: dir });
  expect(await move()).toMatchObject({ code: 1, stderr: expect.stringContaining('Stop it before a move') });
  await onSqlite.stop();
  expect(await move()).toMatchObject({ code: 0 });
  await expect(startInProcess({ dir, env, config: plain })).rejects.toThrow(/moved to PostgreSQL at .* served again/);

  const moved = await startInProcess({ dir, env, config });
  onTestFinished(moved.dispose);
  expect((await moved.request(...scale)).body).toMatchObject({ granted: 2 });
  expect((await moved.request('POST', '/v1/pools/cpu/scale', { count: 2 })).body).toMatchObject({ granted: 1 });
  await waitFor('three nodes', async () => (await moved.request('GET', '/v1/pools/cpu')).body.counts.registered === 3);
  expect((await moved.request('POST', '/v1/config/reload')).status).toBe(200);
  expect(ec2.model.all).toHaveLength(3);
});
