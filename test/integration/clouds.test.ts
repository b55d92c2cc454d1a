import { beforeAll, describe, expect, it, onTestFinished } from 'vitest';
import { idsOf } from '../contract/cases/lifecycle.js';
import { CLOUD_NAMES, type CloudName, held, joinTokenOf, poolOf, startClouds, watchPeak } from '../fakes/clouds.js';
import { makeIdentitySigner } from '../fakes/ec2/identity.js';
import { ZONES } from '../fakes/gcp/wire.js';
import { DOMAINS } from '../fakes/oci/wire.js';
import { envOf, muster } from '../support/cli.js';
import { type ServiceOptions, startInProcess } from '../support/service.js';
import { waitFor } from '../support/wait.js';

// Loading takes seconds, which would otherwise count against the first test's waits.
beforeAll(async () => {
  await import('../../src/server/server.js');
  for (const name of CLOUD_NAMES) await import(`../../src/clouds/${name}/provider.ts`);
}, 300_000);

async function serve({ config, env }: ServiceOptions) {
  const service = await startInProcess({ config, env });
  onTestFinished(() => service.dispose());
  return service;
}

describe('a pool over five clouds', () => {
  it.each<CloudName[]>([
    ['aws', 'azure', 'gcp', 'oci', 'ovh'],
    ['ovh', 'oci', 'gcp', 'azure', 'aws'],
  ])('fills, when %s, %s, %s and %s are out of stock, from %s, within its cap', async (...names) => {
    const clouds = await startClouds(names);
    clouds.config.pools = { cpu: { maxNodes: 4, registerOn: 'running', machines: Object.values(clouds.machines) } };
    const [soldOut, last] = [clouds.all.slice(0, 4), clouds.all[4]];
    for (const { model } of soldOut) model.setStock(0);
    const peak = watchPeak(clouds.all);
    const service = await serve(clouds);
    const pool = poolOf(service, 'cpu');

    const answers = await Promise.all([3, 3, 3].map((count) => pool.scale(count)));
    const granted = answers.flatMap(({ nodes = [] }) => nodes);
    const nodes = await pool.registered(4);
    expect(idsOf(nodes)).toEqual(idsOf(granted));
    expect(nodes.map(({ instanceId }) => instanceId).sort()).toEqual(idsOf(last.model.live()));
    for (const { model } of soldOut) expect(model.callCount('launch')).toBeGreaterThan(0);
    expect(soldOut.map(held)).toEqual([0, 0, 0, 0]);

    expect(await muster(['scale', 'cpu', '--to', '0', '--wait'], { env: envOf(service) })).toMatchObject({ code: 0 });
    expect(clouds.all.map(held)).toEqual([0, 0, 0, 0, 0]);
    expect(clouds.all.flatMap((fake) => fake.leftovers?.())).toEqual([]);
    expect(peak()).toBe(4);
  });

  it('moves on from a cloud that has stopped taking connections', async () => {
    const clouds = await startClouds(['aws', 'ovh']);
    clouds.config.pools = { cpu: { maxNodes: 2, registerOn: 'running', machines: Object.values(clouds.machines) } };
    const pool = poolOf(await serve(clouds), 'cpu');
    await waitFor('a listing to end', () => clouds.fakes.aws.model.callCount('list') > 1);
    await clouds.fakes.aws.close();
    await pool.scale(2);
    expect(await pool.registered(2)).toMatchObject([{ provisioner: 'ovh' }, { provisioner: 'ovh' }]);
  });
});

describe('a broken cloud', () => {
  it('shows refused credentials as a problem with a remedy, and is asked once in each zone', async () => {
    const clouds = await startClouds(CLOUD_NAMES);
    for (const { model } of clouds.all) model.faults.add({ kind: 'auth', on: 'launch', probability: 1 });
    const service = await serve(clouds);
    const zones = { aws: 2, azure: 1, gcp: ZONES.length, oci: DOMAINS.length, ovh: 1 };
    await Promise.all(
      CLOUD_NAMES.map(async (name) => {
        const { model } = clouds.fakes[name];
        const pool = poolOf(service, name);
        await pool.scale(1);
        await waitFor(`${name} to be tried`, async () => (await pool.view()).problems.length >= zones[name]);
        const listings = model.callCount('list');
        await waitFor('some polls to pass', () => model.callCount('list') >= listings + 2 * zones[name]);
        expect(model.callCount('launch')).toBe(zones[name]);
        const problem = { code: 'auth', provisioner: name, remedy: expect.stringMatching(/auth|docs\/clouds/) };
        expect((await pool.view()).problems).toMatchObject(Array(zones[name]).fill(problem));
      }),
    );
    for (const secret of Object.values(clouds.env)) expect(service.output()).not.toContain(secret);
  });

  it('delays no other while it hangs', async () => {
    const clouds = await startClouds(CLOUD_NAMES);
    const service = await serve(clouds);
    const { model } = clouds.fakes.aws;
    let answer = () => {};
    const until = new Promise<void>((resolve) => (answer = resolve));
    model.faults.add({ kind: 'slow', on: 'launch', until });
    model.onLaunch(() => model.faults.add({ kind: 'slow', probability: 1, until }));
    await poolOf(service, 'aws').scale(1);
    await waitFor('the launch to hang', () => model.liveCount());

    await Promise.all(
      CLOUD_NAMES.slice(1).map(async (name) => {
        const pool = poolOf(service, name);
        await pool.scale(1);
        await pool.registered(1);
        await pool.empty();
      }),
    );
    expect((await poolOf(service, 'aws').view()).counts.pending).toBe(1);
    answer();
    await poolOf(service, 'aws').registered(1);
  });
});

it('polls an operation no sooner than Azure asks', async () => {
  const clouds = await startClouds(['azure']);
  const { model, quirks } = clouds.fakes.azure;
  quirks.pollSeconds = 1;
  // Otherwise a listing would settle the launch first.
  model.behaviour.listLagMs = 3_600_000;
  const pool = poolOf(await serve(clouds), 'azure');
  await pool.scale(1);
  const firstAt = (wanted: string) => model.calls.find(({ operation }) => operation === wanted)?.at;
  await waitFor('the poll', () => firstAt('poll'));
  expect(firstAt('poll') - firstAt('launch')).toBeGreaterThanOrEqual(1000);
});

describe('a gang', () => {
  it.each([
    { name: 'aws', zones: ['us-east-1a', 'us-east-1b'], wasted: 0 },
    { name: 'gcp', zones: ZONES, wasted: 0 },
    { name: 'azure', zones: ['1', '2'], wasted: 2 },
    { name: 'oci', zones: DOMAINS, wasted: 2 },
    { name: 'ovh', zones: ['gra-a', 'gra-b'], wasted: 2 },
  ] as const)('on $name moves whole to the zone that has room', async ({ name, zones, wasted }) => {
    const clouds = await startClouds([name], { maxNodes: 3 });
    if (name === 'azure' || name === 'ovh') clouds.config.provisioners[name].zones = zones;
    const [fake] = clouds.all;
    fake.model.setStock(2, { zone: zones[0] });
    const peak = watchPeak(clouds.all);
    const pool = poolOf(await serve(clouds), name);
    const { nodes: granted } = await pool.scale(3, { gang: true });
    const nodes = await pool.registered(3);
    expect(idsOf(nodes)).toEqual(idsOf(granted));
    expect([...nodes, ...fake.model.live()].map(({ zone }) => zone)).toEqual(Array(6).fill(zones[1]));
    expect(fake.model.all).toHaveLength(3 + wasted);
    expect(fake.leftovers?.()).toEqual([]);
    expect(peak()).toBe(3);
  });

  it('does not sit half built beside another when there is stock for only one', async () => {
    const clouds = await startClouds(['azure']);
    const { azure } = clouds.fakes;
    azure.model.setStock(4);
    const pool = poolOf(await serve(clouds), 'azure');
    const gangs = await Promise.all([pool.scale(3, { gang: true }), pool.scale(3, { gang: true })]);
    await pool.registered(3);
    await waitFor('the loser to be deleted', () => azure.model.all.length === 4 && held(azure) === 3);
    const registered = (await pool.nodes()).filter(({ state }) => state === 'registered');
    expect(gangs.map(({ nodes }) => idsOf(nodes))).toContainEqual(idsOf(registered));
  });
});

it('with attestation required, lets an instance of a batch join only with its own proof', async () => {
  const clouds = await startClouds(['aws', 'gcp'], { registerOn: 'bootstrap', bootstrap: { attestation: 'required' } });
  const signer = await makeIdentitySigner();
  clouds.env.AWS_CERTIFICATE = signer.certificate;
  clouds.config.provisioners.aws.identityCertificates = [{ env: 'AWS_CERTIFICATE' }];
  clouds.config.provisioners.gcp.identity = 'default';
  const service = await serve(clouds);

  for (const name of ['aws', 'gcp'] as const) {
    const pool = poolOf(service, name);
    await pool.scale(2);
    await waitFor('both instances', async () => (await pool.nodes()).every(({ instanceId }) => instanceId));
    const [own, sibling] = clouds.fakes[name].model.all;
    const token = joinTokenOf(own);
    expect(joinTokenOf(sibling)).toBe(token);
    const proofOf = async (id: string) =>
      name === 'aws'
        ? signer.identify(id).proof
        : clouds.fakes.gcp.identityToken(id, `muster-launch:${own.tags['muster-launch']}`);
    const join = (attestation?: string) =>
      service.request('POST', '/v1/join', { instanceId: own.id, key: 'k'.repeat(40), attestation }, { token });

    for (const proof of [await proofOf(sibling.id), undefined]) {
      expect(await join(proof)).toMatchObject({ status: 403, text: expect.stringContaining("can't be verified") });
    }
    const node = (await pool.nodes()).find(({ instanceId }) => instanceId === own.id);
    expect(await join(await proofOf(own.id))).toMatchObject({ status: 200, body: { nodeId: node.id } });
  }
});

it("prints a node's console without secrets, and reports its preemption", async () => {
  const clouds = await startClouds(CLOUD_NAMES, { bootstrap: { credentials: { depot: { env: 'DEPOT_TOKEN' } } } });
  clouds.env.DEPOT_TOKEN = 'canary-depot-91c4e2';
  for (const name of CLOUD_NAMES.slice(0, 4)) Object.assign(clouds.machines[name], { market: 'spot' });
  const service = await serve(clouds);
  await Promise.all(
    CLOUD_NAMES.map(async (name) => {
      const { model } = clouds.fakes[name];
      const pool = poolOf(service, name);
      await pool.scale(1);
      const [node] = await pool.registered(1);
      model.all[0].console = `Booting on ${name} with ${clouds.env.DEPOT_TOKEN}\n`;
      const { code, stdout, stderr } = await muster(['nodes', 'console', node.name], { env: envOf(service) });
      if (name === 'ovh') return expect([code, stderr]).toEqual([1, expect.stringContaining('offers no console')]);
      expect([code, stdout]).toEqual([0, expect.stringContaining(`Booting on ${name} with`)]);
      expect(stdout).not.toContain(clouds.env.DEPOT_TOKEN);

      model.behaviour.deleteMs = 3_600_000;
      model.preempt(node.instanceId);
      const reason = async () => (await service.request('GET', `/v1/nodes/${node.id}`)).body.reason;
      expect(await waitFor('the loss to be seen', reason)).toBe('preempted');
    }),
  );
});
