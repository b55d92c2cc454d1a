import { execFile } from 'node:child_process';
import { mkdtemp, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect, it, onTestFinished } from 'vitest';
import { stringify } from 'yaml';
import { startEc2 } from '../fakes/ec2.js';

function runLive(env: Record<string, string>) {
  const args = ['node_modules/vitest/vitest.mjs', 'run', '--config', 'vitest.live.config.ts'];
  const unset = { MUSTER_LIVE_CONFIG: undefined, MUSTER_LIVE_PROVISIONER: undefined, MUSTER_LIVE_TYPE: undefined };
  return new Promise<{ code: unknown; output: string }>((resolve) => {
    execFile(process.execPath, args, { env: { ...process.env, ...unset, NO_COLOR: '1', ...env } }, (error, out, err) =>
      resolve({ code: error?.code ?? 0, output: out + err }),
    );
  });
}

it('refuses to run until an account is named', async () => {
  expect(await runLive({})).toMatchObject({ code: 2, output: expect.stringContaining('MUSTER_LIVE_CONFIG') });
});

it("cleans up after a failed case and an earlier run, and spares the cluster's own instances", async () => {
  const ec2 = await startEc2();
  const folder = await mkdtemp(join(tmpdir(), 'muster-live-'));
  onTestFinished(() => ec2.close().finally(() => rm(folder, { recursive: true })));
  const file = join(folder, 'muster.yaml');
  const document = {
    cluster: 'lab',
    server: { publicUrl: 'https://muster.example.org' },
    timing: { poll: '1s' },
    provisioners: { east: ec2.provisioner },
    pools: { cpu: { maxNodes: 2, machines: [{ provisioner: 'east', type: ec2.type }] } },
  };
  await writeFile(file, stringify(document));
  const [working] = ['lab', 'lab-live'].map((cluster) => ec2.plant({ 'muster-cluster': cluster }));
  ec2.model.faults.add({ kind: 'lost-reply', on: 'launch' });

  const { code, output } = await runLive({ ...ec2.env, MUSTER_LIVE_CONFIG: file, MUSTER_LIVE_PROVISIONER: 'east' });
  expect(output).toMatch(/Tests +1 failed \| \d+ passed/);
  expect(code).toBe(1);
  expect(ec2.model.all.length).toBeGreaterThan(5);
  expect(ec2.model.live().map(({ id }) => id)).toEqual([working?.id]);
});
