import { expect, onTestFinished, test } from 'vitest';
import { startInProcess } from '../support/service.js';
import { waitFor } from '../support/wait.js';

const TEAM = 'team-token-0123456789abcdef012345';

test("a scrape shows levels and counts, and a pool's token sees only its pool", async () => {
  const pool = { maxNodes: 2, machines: [{ provisioner: 'local', type: 'process', costPerHour: 0.25 }] };
  const tokens = [{ name: 'team', role: 'viewer', token: { env: 'TEAM' }, pools: ['small'] }];
  const service = await startInProcess({
    config: { pools: { big: pool, small: pool }, auth: { tokens } },
    env: { TEAM },
  });
  onTestFinished(service.dispose);
  const scrape = async (token = service.token) => (await service.request('GET', '/metrics', undefined, { token })).text;

  await service.request('POST', '/v1/pools/big/scale', { count: 5 });
  await service.request('POST', '/v1/pools/big/scale', { count: 1 });
  await waitFor('the nodes', async () => (await scrape()).includes('muster_nodes{pool="big",state="registered"} 2'));
  const text = await scrape();
  for (const line of [
    'muster_ledger_up 1',
    'muster_nodes{pool="small",state="pending"} 0',
    'muster_pool_headroom_nodes{pool="big"} 0',
    'muster_pool_headroom_nodes{pool="small"} 2',
    'muster_pool_hourly_cost{pool="big"} 0.5',
    'muster_refusals_total{pool="big",limited_by="pools.big.maxNodes"} 2',
    'muster_refused_nodes_total{pool="big",limited_by="pools.big.maxNodes"} 4',
    'muster_node_launch_duration_seconds_count{pool="big"} 2',
    'muster_node_registration_duration_seconds_count{pool="big"} 2',
    'muster_api_errors_total{transport="http",code="cap_reached"} 1',
  ]) {
    expect(text).toContain(`\n${line}\n`);
  }
  expect(text).toMatch(/^muster_cloud_calls_total\{provisioner="local",operation="\w+",outcome="ok"\} [1-9]/m);

  const narrow = await scrape(TEAM);
  expect(narrow).toContain('muster_pool_max_nodes{pool="small"} 2');
  expect(narrow).not.toContain('big');
});
