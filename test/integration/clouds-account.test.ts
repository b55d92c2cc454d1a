import { rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, describe, expect, it, onTestFinished } from 'vitest';
import { aws } from '../../src/clouds/aws/definition.js';
import { CloudError } from '../../src/clouds/errors.js';
import { attestedDocument, certify } from '../fakes/azure/identity.js';
import { ACCESS_TOKEN } from '../fakes/azure/sign-in.js';
import { joinTokenOf, poolOf, startClouds } from '../fakes/clouds.js';
import { failure } from '../fakes/ec2/wire.js';
import { SIGNING_KEYS } from '../fakes/ovh/api.js';
import { startInProcess } from '../support/service.js';
import { waitFor } from '../support/wait.js';

// Loading takes seconds, which would otherwise count against the first test's waits.
beforeAll(async () => {
  await import('../../src/server/server.js');
  for (const name of ['aws', 'azure', 'ovh']) await import(`../../src/clouds/${name}/provider.ts`);
}, 300_000);

async function serve({ config, env }, more = {}) {
  const service = await startInProcess({ config, env, ...more });
  onTestFinished(() => service.dispose());
  return service;
}

describe("a file in a provisioner's auth", () => {
  const ROTATED = 'canary-rotated-5be1';

  async function withKeyFile() {
    const clouds = await startClouds(['aws']);
    const ec2 = clouds.fakes.aws;
    clouds.config.provisioners.aws.auth = { accessKeyId: ec2.env.FAKE_EC2_KEY_ID, secretAccessKey: { file: 'key' } };
    const service = await serve(clouds, { files: { key: ec2.env.FAKE_EC2_SECRET } });
    const pool = poolOf(service, 'aws');
    await pool.scale(1);
    await pool.registered(1);
    const file = join(service.dir, 'key');
    const rotate = () => {
      ec2.sts.keys = [{ id: ec2.env.FAKE_EC2_KEY_ID, secret: ROTATED }];
      writeFileSync(file, ROTATED);
    };
    return { ec2, service, pool, file, rotate };
  }

  it('is picked up on AWS without a reload, so a deleted node goes', async () => {
    const { ec2, pool, rotate } = await withKeyFile();
    rotate();
    await pool.empty();
    expect(ec2.model.liveCount()).toBe(0);
  });

  it('is picked up on Azure too', async () => {
    const clouds = await startClouds(['azure']);
    const { signIn, model } = clouds.fakes.azure;
    clouds.config.provisioners.azure.auth = { accessToken: { file: 'token' } };
    const service = await serve(clouds, { files: { token: ACCESS_TOKEN } });
    const pool = poolOf(service, 'azure');
    await pool.scale(1);
    await pool.registered(1);
    signIn.tokens.clear();
    signIn.tokens.set(ROTATED, Number.POSITIVE_INFINITY);
    writeFileSync(join(service.dir, 'token'), ROTATED);
    await pool.empty();
    expect(model.liveCount()).toBe(0);
  });

  it('is picked up on OVHcloud too', async () => {
    const clouds = await startClouds(['ovh']);
    const { account, model } = clouds.fakes.ovh;
    clouds.config.provisioners.ovh.auth = { ...SIGNING_KEYS, consumerKey: { file: 'key' } };
    const service = await serve(clouds, { files: { key: account.consumerKey } });
    const pool = poolOf(service, 'ovh');
    await pool.scale(1);
    await pool.registered(1);
    account.consumerKey = ROTATED;
    writeFileSync(join(service.dir, 'key'), ROTATED);
    await pool.empty();
    expect(model.liveCount()).toBe(0);
  });

  it('has its new value scrubbed', async () => {
    const { ec2, service, pool, rotate } = await withKeyFile();
    rotate();
    ec2.model.all[0].console = `Booting with ${ROTATED}\n`;
    const [node] = await pool.nodes();
    expect((await service.request('GET', `/v1/nodes/${node.id}/console`)).text).toContain('Booting with ********');
  });

  it('keeps its last value while it is missing', async () => {
    const { ec2, pool, file } = await withKeyFile();
    rmSync(file);
    await pool.empty();
    expect(ec2.model.liveCount()).toBe(0);
  });
});

it('loads an adapter anew when its credentials are refused, so that its SDK reads its own files again', async () => {
  const clouds = await startClouds(['aws']);
  const [loaded, closed] = [[], []];
  const load = async (context) => {
    const provider = await aws.load(context);
    const serial = loaded.push(provider);
    const refused = () => {
      throw new CloudError('auth', 'Revoked', 'The key has been revoked');
    };
    return { ...provider, ...(serial === 1 && { list: refused }), close: async () => void closed.push(serial) };
  };
  await serve(clouds, { clouds: [{ ...aws, load }] });
  await waitFor('a listing', () => clouds.fakes.aws.model.callCount('list'));
  expect(await waitFor('the first to be closed', () => closed.length && closed)).toEqual([1]);
});

it("frees every other slot, and shows a problem, when one of EC2's instances can't be deleted", async () => {
  const clouds = await startClouds(['aws']);
  const ec2 = clouds.fakes.aws;
  const service = await serve(clouds);
  const pool = poolOf(service, 'aws');
  await pool.scale(6);
  const [{ instanceId }] = await pool.registered(6);
  ec2.undeletable.set(instanceId, failure('InternalError', 'An internal error has occurred', 500));
  await service.request('PUT', '/v1/pools/aws/size', { desired: 0 });
  await waitFor('five to go', async () => (await pool.nodes()).length === 1);
  const problems = await waitFor('a problem', async () =>
    JSON.stringify((await pool.view()).problems).match(/internal error/i),
  );
  expect(problems).toBeTruthy();
  expect(ec2.model.live()).toMatchObject([{ id: instanceId }]);
});

it("moves to Azure's next zone while the failed VM's interface is still reserved", async () => {
  const clouds = await startClouds(['azure']);
  const { azure } = clouds.fakes;
  clouds.config.provisioners.azure.zones = [1, 2, 3];
  azure.machines.reservedMs = Number.POSITIVE_INFINITY;
  for (const zone of ['1', '2']) azure.model.setStock(0, { zone });
  const pool = poolOf(await serve(clouds), 'azure');
  await pool.scale(1);
  expect(await pool.registered(1)).toMatchObject([{ zone: '3' }]);
});

it.each([[{ size: '8Gi' }], [{ ephemeral: true }]])(
  'falls back to the second machine at once when Azure refuses the root disk %j',
  async (rootDisk) => {
    const clouds = await startClouds(['azure']);
    const { azure } = clouds.machines;
    clouds.config.pools.azure.machines = [
      { ...azure, rootDisk },
      { ...azure, type: 'Standard_NC24ads_A100_v4' },
    ];
    const pool = poolOf(await serve(clouds), 'azure');
    await pool.scale(1);
    expect(await pool.registered(1)).toMatchObject([{ type: 'Standard_NC24ads_A100_v4' }]);
    expect(clouds.fakes.azure.model.callCount('launch')).toBe(2);
  },
);

it('lets a VM on Azure join only with its own attested document', async () => {
  const clouds = await startClouds(['azure'], { registerOn: 'bootstrap', bootstrap: { attestation: 'required' } });
  const issuer = await certify('Issuing CA', { ca: true });
  const signer = await certify('metadata.azure.com', { issuer });
  clouds.env.AZURE_ISSUER = issuer.certificate.toString('pem');
  clouds.config.provisioners.azure.identityCertificates = [{ env: 'AZURE_ISSUER' }];
  const service = await serve(clouds);
  const pool = poolOf(service, 'azure');
  await pool.scale(2);
  await waitFor('both instances', async () => (await pool.nodes()).every(({ instanceId }) => instanceId));
  const [own, other] = clouds.fakes.azure.model.all;
  const token = joinTokenOf(own);
  const join = (attestation?: string) =>
    service.request('POST', '/v1/join', { instanceId: own.id, key: 'k'.repeat(40), attestation }, { token });
  for (const proof of [attestedDocument(signer, other.id), undefined]) expect((await join(proof)).status).toBe(403);
  expect((await join(attestedDocument(signer, own.id))).status).toBe(200);
});

it('launches on AWS in parts, where no subnet has room for the whole batch', async () => {
  const clouds = await startClouds(['aws']);
  const ec2 = clouds.fakes.aws;
  for (const subnet of clouds.config.provisioners.aws.subnets) ec2.addresses.set(subnet, 3);
  const pool = poolOf(await serve(clouds), 'aws');
  await pool.scale(5);
  await pool.registered(5);
  expect(ec2.model.all).toHaveLength(5);
});
