import { spawnSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { beforeAll, expect, onTestFinished, test } from 'vitest';
import { requirePrograms } from '../support/programs.js';
import { startInProcess } from '../support/service.js';
import { waitFor } from '../support/wait.js';

beforeAll(() => requirePrograms('promtool'));

function expectPromtoolToPass(args: string[], input = '') {
  const { status, stdout, stderr } = spawnSync('promtool', args, { input, encoding: 'utf8' });
  expect(status, stdout + stderr).toBe(0);
}

test('a real scrape passes promtool, and has every metric that the rules and the manual name', async () => {
  const service = await startInProcess();
  onTestFinished(service.dispose);
  await service.request('POST', '/v1/pools/default/scale', { count: 11, allOrNothing: true });
  await service.request('POST', '/v1/pools/default/scale', { count: 1 });
  const scrape = await waitFor('a registration', async () => {
    const { text } = await service.request('GET', '/metrics');
    return text.includes('muster_node_registration_duration_seconds_count') && text;
  });
  expectPromtoolToPass(['check', 'metrics'], scrape);
  for (const file of ['examples/prometheus/alerts.yaml', 'docs/monitoring.md']) {
    for (const [name] of readFileSync(file, 'utf8').matchAll(/\bmuster_\w+/g)) {
      expect(scrape).toContain(`# TYPE ${name.replace(/_bucket$/, '')} `);
    }
  }
});

test('the example alerts fire when they should, and only then', () => {
  expectPromtoolToPass(['check', 'config', '--syntax-only', 'examples/prometheus/prometheus.yaml']);
  expectPromtoolToPass(['test', 'rules', 'examples/prometheus/alerts.test.yaml']);
});
