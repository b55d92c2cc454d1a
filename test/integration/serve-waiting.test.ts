import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { openLedger } from '../../src/ledger/open.js';
import { MusterError } from '../../src/model/errors.js';
import { freePort, send, startInProcess } from '../support/service.js';
import { waitFor } from '../support/wait.js';

test('started while the database is away, it is live and unready, and serves once that is back', async () => {
  const dir = mkdtempSync(join(tmpdir(), 'muster-waiting-'));
  onTestFinished(() => rmSync(dir, { recursive: true }));
  const listen = `127.0.0.1:${await freePort()}`;
  // An SQLite file plays a PostgreSQL server that is away until the test names the file.
  let standIn = '';
  const starting = startInProcess({
    config: { server: { listen }, database: { env: 'DATABASE' }, secretKey: { env: 'KEY' } },
    env: { DATABASE: 'postgres://muster:canary-password@127.0.0.1/muster', KEY: 'ab'.repeat(32) },
    async openLedger(url, clock) {
      if (!standIn) throw new MusterError('unavailable', `No answer from ${url}`);
      return openLedger(standIn, clock);
    },
  });
  const get = (path: string) => send(`http://${listen}${path}`, 'GET', undefined, { token: 'any' });
  await waitFor('the cause', async () => (await get('/readyz')).text.includes('No answer from'));
  const replies = await Promise.all(['/healthz', '/readyz', '/v1/pools'].map(get));

  standIn = join(dir, 'ledger.db');
  const service = await starting;
  onTestFinished(service.dispose);
  expect(replies.map(({ status }) => status)).toEqual([200, 503, 503]);
  expect(service.output() + replies[1]?.text).not.toContain('canary-password');
  expect((await service.request('GET', '/v1/pools')).status).toBe(200);
});
