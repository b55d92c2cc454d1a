import { expect, onTestFinished, test } from 'vitest';
import { startService } from '../support/service.js';

test('a heap of 512 MB grants and gives back 2,400 nodes with the largest annotations', async () => {
  const machines = [{ provisioner: 'local', type: 'process' }];
  const service = await startService({
    config: { pools: { cpu: { maxNodes: 2400, machines } } },
    env: { NODE_OPTIONS: '--max-old-space-size=512' },
  });
  onTestFinished(service.dispose);
  await service.request('POST', '/v1/pause');
  for (let request = 0; request < 10; request++) {
    const entries = Array.from({ length: 64 }, (_, key) => [`key-${key}`, String(request).repeat(4096)]);
    const body = { count: 240, annotations: Object.fromEntries(entries) };
    expect((await service.request('POST', '/v1/pools/cpu/scale', body)).status).toBe(202);
  }
  const emptied = await service.request('PUT', '/v1/pools/cpu/size', { desired: 0 });
  expect(emptied.body).toMatchObject({ desired: 0, counts: { pending: 0 } });
  expect((await service.request('GET', '/readyz')).status).toBe(200);
});
