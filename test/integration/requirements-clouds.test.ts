import { join } from 'node:path';
import { beforeAll, describe, expect, it, onTestFinished } from 'vitest';
import { stringify } from 'yaml';
import { createClient } from '../../src/client/index.js';
import { runDoctor } from '../../src/setup/doctor.js';
import { renderPool } from '../../src/setup/render.js';
import { validateFile } from '../../src/setup/validate.js';
import { CLOUD_NAMES, type CloudName, poolOf, startClouds } from '../fakes/clouds.js';
import { AMI } from '../fakes/ec2/account.js';
import { envOf, folderWith, muster } from '../support/cli.js';
import { grpcClient } from '../support/grpc.js';
import { startInProcess } from '../support/service.js';
import { waitFor } from '../support/wait.js';

// Loading takes seconds, which would otherwise count against the first test's waits.
beforeAll(async () => {
  await import('../../src/server/server.js');
  for (const name of CLOUD_NAMES) await import(`../../src/clouds/${name}/provider.ts`);
}, 300_000);

const NEED = { cpu: { min: 2, max: 4 }, memory: { min: '7Gi' } };

async function configure(name: CloudName, require: object = NEED, pool: object = {}) {
  const { config, env, fakes } = await startClouds([name], { machines: [{ provisioner: name, require }], ...pool });
  config.provisioners[name].image = { os: name === 'gcp' ? 'debian-12' : 'ubuntu-24.04' };
  if (name === 'aws') config.provisioners.aws.subnets = { tags: { tier: 'compute' } };
  const offline = { ...config, bootstrap: { mode: 'inline' }, server: {} };
  const cwd = folderWith({ 'muster.yaml': stringify(offline) });
  return { config, env, cwd, file: join(cwd, 'muster.yaml'), fake: fakes[name] };
}

async function doctor(...args: Parameters<typeof configure>) {
  const { file, ...surroundings } = await configure(...args);
  return runDoctor(file, surroundings);
}

async function serve(name: CloudName) {
  const { config, env, fake } = await configure(name);
  const service = await startInProcess({ config, env });
  onTestFinished(() => service.dispose());
  return { service, fake };
}

describe.each<[CloudName, string]>([
  ['aws', 'm6i.large'],
  ['azure', 'Standard_D2s_v5'],
  ['gcp', 'n2-standard-4'],
  ['oci', 'VM.Standard.E4.Flex'],
  ['ovh', 'b3-8'],
])('on %s, a requirement', (name, type) => {
  it(`launches ${type}`, async () => {
    const { service, fake } = await serve(name);
    await poolOf(service, name).scale(1);
    await poolOf(service, name).registered(1);
    expect(fake.model.all).toMatchObject([{ type }]);
  });

  it('passes doctor, which checks that type', async () => {
    const checks = await doctor(name);
    expect(checks.filter(({ ok }) => !ok)).toEqual([]);
    expect(checks.find((check) => check.name.includes('offerings of'))?.detail).toContain(type);
  });
});

it('doctor names the key of a requirement that nothing meets', async () => {
  const checks = await doctor('aws', { memory: { min: '9Ti' } });
  expect(checks.filter(({ ok }) => !ok)).toMatchObject([{ detail: expect.stringContaining('require.memory') }]);
});

it('doctor fails a money cap over prices in euros', async () => {
  const checks = await doctor('ovh', NEED, { maxCostPerHour: 5 });
  expect(checks.filter(({ ok }) => !ok)).toMatchObject([{ remedy: expect.stringContaining('US dollars') }]);
});

it('render needs no cloud for a requirement', async () => {
  const { fake, file, cwd, env } = await configure('aws');
  expect(await renderPool(file, 'aws', { cwd, env })).toContain('INSTANCE-TYPE');
  expect(fake.model.calls).toEqual([]);
});

describe("a pool's offerings", () => {
  const first = {
    provisioner: 'aws',
    type: 'm6i.large',
    market: 'on-demand',
    zone: 'subnet-0b',
    cpu: 2,
    memoryMib: 8192,
    gpu: 0,
    arch: 'amd64',
    costPerHour: 0.096,
  };

  async function start() {
    const { service } = await serve('aws');
    await waitFor('the catalog', async () => (await poolOf(service, 'aws').view()).machines[0].cpu);
    return service;
  }

  it('are listed over HTTP', async () => {
    const { body } = await (await start()).request('GET', '/v1/pools/aws/offerings?pageSize=1');
    expect(body).toEqual({ offerings: [first], nextPageToken: expect.any(String) });
  });

  it('are listed over gRPC', async () => {
    const service = await start();
    const grpc = grpcClient(service.grpcAddress, service.token);
    onTestFinished(() => grpc.close());
    expect((await grpc.call('ListOfferings', { pool: 'aws' })).offerings[0]).toEqual(first);
  });

  it("are walked by the client's pages", async () => {
    const client = createClient(await start());
    onTestFinished(() => client.close());
    const types = [];
    for await (const { type } of client.paginate('listOfferings', { pool: 'aws', pageSize: 4 })) types.push(type);
    expect(types).toEqual(['m6i.large', 'r6i.large', 'c6i.xlarge'].flatMap((type) => [type, type]));
  });

  it('are printed by the command', async () => {
    const { stdout } = await muster(['offerings', 'aws'], { env: envOf(await start()) });
    expect(stdout.split('\n')[1]).toMatch(/^aws +m6i.large +on-demand +subnet-0b +2 +8 ?Gi.* amd64 +\S*0\.096/);
  });

  it('are not found for a pool that does not exist', async () => {
    expect(await (await start()).request('GET', '/v1/pools/nope/offerings')).toMatchObject({ status: 404 });
  });
});

it("a node on AWS records its system's AMI", async () => {
  const { service } = await serve('aws');
  await poolOf(service, 'aws').scale(1);
  expect(await poolOf(service, 'aws').registered(1)).toMatchObject([{ image: AMI.linux }]);
});

describe('a Slurm pool with a requirement', () => {
  const slurm = { slurm: { nodes: 'n[1-4]' }, registerOn: undefined };

  it('is declared to Slurm at its lower bounds', async () => {
    const { cwd, env } = await configure('aws', { cpu: { min: 8 }, memory: { min: '10000Mi' } }, slurm);
    expect((await muster(['slurm', 'config'], { cwd, env })).stdout).toContain('CPUs=8 RealMemory=9000 ');
  });

  it('is refused without them', async () => {
    const { file, cwd, env } = await configure('aws', { cpu: { min: 8 } }, slurm);
    await expect(validateFile(file, { cwd, env })).rejects.toThrow('Set cpu.min and memory.min');
  });
});
