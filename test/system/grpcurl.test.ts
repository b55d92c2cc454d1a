import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { expect, onTestFinished, test } from 'vitest';
import { requirePrograms } from '../support/programs.js';
import { startService } from '../support/service.js';
import { waitFor } from '../support/wait.js';

test('grpcurl finds the service and scales a pool by reflection alone', async () => {
  requirePrograms('grpcurl');
  const service = await startService();
  onTestFinished(service.dispose);
  const grpcurl = async (flags: string[], ...words: string[]) =>
    (await promisify(execFile)('grpcurl', ['-plaintext', ...flags, service.grpcAddress, ...words])).stdout;
  const call = async (method: string, input: object) => {
    const flags = ['-H', `authorization: Bearer ${service.token}`, '-d', JSON.stringify(input)];
    return JSON.parse(await grpcurl(flags, `muster.v1.Provisioner/${method}`));
  };

  expect(await grpcurl([], 'list')).toContain('muster.v1.Provisioner\n');
  expect(await grpcurl([], 'describe')).toContain('rpc WatchEvents');
  expect(await grpcurl([], 'describe', 'muster.v1.ScaleRequest')).toContain('map<string, string> annotations');
  expect(await grpcurl([], 'grpc.health.v1.Health/Check')).toContain('"SERVING"');

  const grant = await call('Scale', { pool: 'default', count: 2, idempotencyKey: 'k', annotations: { job: '7' } });
  expect(grant.granted).toBe(2);
  await waitFor('the nodes', async () => (await call('GetRequest', { id: grant.id })).state === 'ready');
  expect((await call('ListNodes', {})).nodes).toMatchObject(Array(2).fill({ annotations: { job: '7' } }));
  await expect(call('Scale', { pool: 'default', count: 9, allOrNothing: true })).rejects.toThrow('ResourceExhausted');
});
