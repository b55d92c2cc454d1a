import { spawnSync } from 'node:child_process';
import { chmodSync, readFileSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { Ajv2020 } from 'ajv/dist/2020.js';
import { describe, expect, it, onTestFinished } from 'vitest';
import { ClientError } from '../../src/client/errors.js';
import { parseConfig } from '../../src/config/parse.js';
import { ACTIONS, act } from '../../src/integrations/slurm/actions.js';
import type { Controller } from '../../src/integrations/slurm/controller/controller.js';
import { resume } from '../../src/integrations/slurm/controller/resume.js';
import { fail, suspend } from '../../src/integrations/slurm/controller/suspend.js';
import { sync } from '../../src/integrations/slurm/controller/sync.js';
import { slurm } from '../../src/integrations/slurm/definition.js';
import { expandHostlist } from '../../src/integrations/slurm/hostlist.js';
import type { Caller } from '../../src/service/muster.js';
import { REGISTRY } from '../../src/setup/source.js';
import { envOf, folderWith, muster } from '../support/cli.js';
import { refusalOf } from '../support/config-faults.js';
import { startInProcess } from '../support/service.js';
import type { SimCloudOptions } from '../support/world/cloud.js';
import { createWorld, MINUTE, SECOND } from '../support/world.js';

const CALLER: Caller = { name: 'slurm', role: 'scheduler', pools: ['cpu'] };

describe('in simulated time', () => {
  async function start(cpu: object = {}, cloud: SimCloudOptions = {}) {
    const pools = {
      cpu: { maxNodes: 6, slurm: { nodes: 'n[1-9]' }, ...cpu },
      gpu: { maxNodes: 1, slurm: { nodes: 'g1' } },
    };
    const world = await createWorld({ config: { pools }, clouds: { a: cloud }, integrations: [slurm] });
    const states: Record<string, string> = {};
    const addresses: Record<string, string> = {};
    const told: Record<string, string> = {};
    const outage = { until: 0 };
    const controller: Controller = {
      clock: world.clock,
      async ask(action, input) {
        if (world.clock.now() < outage.until) throw new ClientError('unreachable', "Can't reach Muster");
        return act(world.muster.host, action, CALLER, input);
      },
      client: {
        deleteNode: (input) => world.muster.call('deleteNode', CALLER, input),
        registerNode: (input) => world.muster.call('registerNode', CALLER, input),
      },
      scontrol: {
        timeouts: async () => ({ resume: 10 * MINUTE, suspend: MINUTE }),
        nodes: async () =>
          new Map(
            Object.entries(states).map(([name, state]) => [
              name,
              { flags: new Set(state.split('+')), address: addresses[name] },
            ]),
          ),
        async setAddresses(given) {
          Object.assign(addresses, Object.fromEntries(given));
          return [];
        },
        async setState(state, reasons) {
          for (const [name, reason] of reasons) told[name] = `${state} ${reason}`;
          return [];
        },
      },
      note() {},
      fail() {},
    };
    const begin = (hostlist: string, ...jobs: string[]) =>
      resume(controller, expandHostlist(hostlist), jobs.map(expandHostlist));
    return {
      ...{ world, controller, states, addresses, told, outage, begin },
      up: (...args: Parameters<typeof begin>) => world.settle(begin(...args)),
      down: (hostlist: string) => world.settle(suspend(controller, expandHostlist(hostlist))),
    };
  }

  it('launches each name once, in a batch, tells Slurm the addresses, and gives the nodes back', async () => {
    const { world, begin, up, down, addresses, told } = await start();
    await world.settle(Promise.all([begin('n[1-3]'), begin('n[1-3]')]));
    await world.restart();
    await up('n[1-3]');
    const nodes = await world.nodes();
    expect(nodes.map(({ name, state }) => `${name} ${state}`)).toEqual([1, 2, 3].map((n) => `n${n} registered`));
    expect(addresses).toEqual(Object.fromEntries(nodes.map(({ name, address }) => [name, address])));
    expect(world.model.calls.filter(({ operation }) => operation === 'launch')).toHaveLength(1);
    await down('n[1-4]');
    await down('n[1-4]');
    await world.run(5 * MINUTE);
    expect([await world.nodes(), (await world.pool()).desired, world.model.all.length, told]).toEqual([[], 0, 3, {}]);
  });

  it('lets nothing else size the pool, and no token beyond its pools or role', async () => {
    const { world, up, told } = await start();
    const owned = { code: 'pool_owned' };
    await expect(world.call('scale', { pool: 'cpu', count: 1, names: ['n1'] })).rejects.toMatchObject(owned);
    await expect(world.call('setSize', { pool: 'cpu', desired: 1 })).rejects.toMatchObject(owned);
    const viewer = act(world.muster.host, 'resume', { name: 'v', role: 'viewer' }, { names: ['n1'] });
    await expect(viewer).rejects.toMatchObject({ code: 'forbidden' });
    await up('n1,n10,g1');
    expect(told).toEqual({
      n10: 'DOWN No pool has this name in its slurm.nodes',
      g1: 'DOWN The token slurm may not use the pool gpu',
    });
    expect(await world.nodes()).toMatchObject([{ name: 'n1' }]);
  });

  it.each([1, 2])('resumes a name whose old VM is still going, with a cap of %i', async (maxNodes) => {
    const { world, up, down, addresses, told } = await start({ maxNodes }, { deleteMs: 2 * MINUTE });
    await up('n1');
    const old = await world.node('n1');
    await down('n1');
    await up('n1');
    const fresh = await world.node('n1');
    expect([fresh.state, fresh.id === old.id, addresses.n1, told]).toEqual(['registered', false, fresh.address, {}]);
    expect((await world.node(old.id)).state).toBe(maxNodes === 1 ? 'terminated' : 'terminating');
  });

  describe('with a busyCheck that cannot reach the controller', () => {
    async function startBusy(bootstrap: object = {}) {
      const site = await start({ bootstrap: { busyCheck: 'squeue || exit 0', ...bootstrap } });
      site.world.onAgent = (agent) => Object.assign(agent, { busy: true, onDrainMs: 3 * MINUTE });
      await site.up('n1');
      const node = await site.world.node('n1');
      const stateAfter = async (minutes: number) => {
        await site.world.run(minutes * MINUTE);
        return (await site.world.node(node.id)).state;
      };
      return { ...site, node, stateAfter };
    }

    it.each([
      ['suspend', suspend],
      ['fail', fail],
    ])('ends a node at %s', async (_, program) => {
      const { world, controller, stateAfter } = await startBusy();
      await world.settle<unknown>(program(controller, ['n1']));
      expect(await stateAfter(2)).toBe('terminated');
    });

    it('ends a draining node at a sync, when the suspend was lost', async () => {
      const { world, controller, states, stateAfter } = await startBusy();
      await world.call('deleteNode', { id: 'n1' });
      states.n1 = 'IDLE+POWERED_DOWN';
      await world.settle(sync(controller, MINUTE));
      expect(await stateAfter(2)).toBe('terminated');
    });

    it('ends an older VM of the name too', async () => {
      const { world, up, down, stateAfter } = await startBusy();
      await world.call('deleteNode', { id: 'n1' });
      await up('n1');
      expect(await stateAfter(2)).toBe('draining');
      await down('n1');
      expect(await stateAfter(2)).toBe('terminated');
    });

    it('leaves a later node of the name alone when ids are given', async () => {
      const { world, controller, stateAfter } = await startBusy();
      await world.settle(controller.ask('suspend', { names: ['n1'], nodeIds: ['an-earlier-node'] }));
      expect(await stateAfter(2)).toBe('registered');
    });

    it('waits for a claim, and for nothing after it, even across a restart', async () => {
      const { world, down, node, stateAfter } = await startBusy();
      await world.call('claimNode', { id: node.id, claim: 'backup' });
      await down('n1');
      await world.restart();
      expect(await stateAfter(30)).toBe('draining');
      await world.call('releaseClaim', { id: node.id, claim: 'backup' });
      expect(await stateAfter(2)).toBe('terminated');
    });

    it('waits for onDrain, and for nothing after it', async () => {
      const { down, stateAfter } = await startBusy({ onDrain: 'save-results' });
      await down('n1');
      expect(await stateAfter(2)).toBe('draining');
      expect(await stateAfter(4)).toBe('terminated');
    });

    it('does not wait for the onDrain of a silent node for ever', async () => {
      const { world, down, node, stateAfter } = await startBusy({ onDrain: 'save-results' });
      world.agentOf(node).silent = true;
      await down('n1');
      expect(await stateAfter(30)).toBe('terminated');
    });

    it("does not hold Slurm's word against a later drain", async () => {
      const { world, down, node, stateAfter } = await startBusy();
      await world.call('claimNode', { id: node.id, claim: 'backup' });
      await down('n1');
      await world.call('undrainNode', { id: node.id });
      await world.call('deleteNode', { id: node.id });
      await world.call('releaseClaim', { id: node.id, claim: 'backup' });
      expect(await stateAfter(5)).toBe('draining');
    });
  });

  it('stops waiting for a slot once Slurm has given the name up', async () => {
    const { world, begin, up, down, states } = await start({ maxNodes: 1 }, { deleteMs: 2 * MINUTE });
    await up('n1');
    await down('n1');
    const waiting = begin('n1');
    await world.run(10 * SECOND);
    states.n1 = 'IDLE+POWERING_DOWN';
    await world.settle(waiting);
    expect(world.model.all).toHaveLength(1);
  });

  it('takes jobs that share nodes as one gang, and refuses a gang whole', async () => {
    const { world, up, told } = await start({ maxNodes: 4 });
    await up('n[1-7]', 'n[1-2]', 'n[2-3]', 'n[4-5]');
    const requests = Object.fromEntries((await world.nodes()).map((node) => [node.name, node.requestId]));
    expect(requests).toEqual({ n1: requests.n1, n2: requests.n1, n3: requests.n1, n6: requests.n6 });
    expect(requests.n6).not.toBe(requests.n1);
    expect(Object.keys(told)).toEqual(['n4', 'n5', 'n7']);
    expect(told.n4).toContain("no room for a job's 2 nodes: pools.cpu.maxNodes is 4");
  });

  it('sets a node DOWN within seconds when the cloud refuses it, and frees its slot', async () => {
    const { world, up, told } = await start();
    await world.run(SECOND);
    world.model.faults.add({ kind: 'auth', on: 'launch', probability: 1 });
    const started = world.clock.now();
    await up('n1');
    expect(world.clock.now() - started).toBeLessThan(10 * SECOND);
    expect([told.n1, await world.nodes()]).toEqual([expect.stringMatching(/^DOWN .*Refused/), []]);
  });

  it("waits for a provisioner's first listing", async () => {
    const { world, up, told } = await start({}, { callMs: 5 * SECOND });
    await up('n1');
    expect(told).toEqual({});
    expect((await world.node('n1')).state).toBe('registered');
  });

  it('sets a node DOWN when its boot fails or its pool is paused', async () => {
    const { world, up, told } = await start();
    world.onAgent = (agent) => Object.assign(agent, { failingStep: 'slurmd' });
    await up('n1');
    await world.call('pause', {});
    await up('n2');
    expect(told).toEqual({ n1: expect.stringMatching(/^DOWN boot_failed.*slurmd/), n2: 'DOWN The pool cpu is paused' });
    expect(world.model.all).toHaveLength(1);
  });

  it('rides out a short outage, and sets nodes DOWN in a long one', async () => {
    const { world, up, told, outage } = await start();
    outage.until = world.clock.now() + 15 * SECOND;
    await up('n1');
    outage.until = world.clock.now() + 5 * MINUTE;
    await expect(up('n2')).rejects.toThrow("Can't reach");
    expect(told).toEqual({ n2: "DOWN Can't reach Muster" });
  });

  it('leaves a node its job when a repeated resume finds no service', async () => {
    const { world, up, states, told, outage } = await start();
    await up('n1');
    Object.assign(states, { n1: 'ALLOCATED', n2: 'ALLOCATED+POWERING_UP' });
    outage.until = world.clock.now() + 5 * MINUTE;
    await expect(up('n[1-2]')).rejects.toThrow("Can't reach");
    expect(told).toEqual({ n2: "DOWN Can't reach Muster" });
  });

  it('leaves a node its job when it came up and began to drain while the resume could not see it', async () => {
    const { world, begin, states, told, outage } = await start();
    const resuming = begin('n[1-2]');
    await world.run(100);
    outage.until = world.clock.now() + 5 * MINUTE;
    await world.until('both to be up', async () => (await world.pool()).counts.registered === 2);
    Object.assign(states, { n1: 'ALLOCATED', n2: 'ALLOCATED+POWERING_UP' });
    for (const id of ['n1', 'n2']) {
      await world.call('claimNode', { id, claim: 'job' });
      await world.call('deleteNode', { id });
    }
    await world.settle(resuming);
    expect(told).toEqual({ n2: expect.stringMatching(/^DOWN deleted/) });
  });

  it("ends within Slurm's time limit, and leaves the node to `fail`", async () => {
    const { world, controller, up, told } = await start();
    world.onAgent = (agent) => Object.assign(agent, { silent: true });
    const started = world.clock.now();
    await up('n1');
    expect(world.clock.now() - started).toBeLessThan(10 * MINUTE);
    await world.settle(fail(controller, ['n1']));
    expect(told.n1).toBe('DOWN it did not finish booting within ResumeTimeout');
    expect((await world.node('n1')).reason).toBe('deleted');
  });

  it('registers a node without an agent once Slurm has seen it', async () => {
    const { world, begin, states } = await start({ bootstrap: { mode: 'inline' } });
    states.n1 = 'ALLOCATED+POWERING_UP';
    const resuming = begin('n1');
    await world.run(MINUTE);
    expect((await world.node('n1')).state).toBe('pending');
    states.n1 = 'ALLOCATED';
    await world.settle(resuming);
    expect((await world.node('n1')).state).toBe('registered');
  });

  it('syncs: reports lost nodes, deletes forgotten ones, and leaves the rest', async () => {
    const { world, controller, up, states, addresses, told } = await start();
    await up('n[1-4]');
    await world.call('claimNode', { id: 'n4', claim: 'job' });
    await world.call('deleteNode', { id: 'n4' });
    world.model.remove((await world.node('n1')).instanceId as string);
    await world.run(10 * MINUTE);
    Object.assign(states, { n1: 'ALLOCATED', n2: 'IDLE+POWERED_DOWN', n3: 'ALLOCATED', n4: 'ALLOCATED' });
    Object.assign(states, { n5: 'ALLOCATED+POWERING_UP', n6: 'IDLE+POWERED_DOWN', n7: 'ALLOCATED' });
    addresses.n3 = 'n3';
    await world.settle(sync(controller, MINUTE));
    await world.run(5 * MINUTE);
    expect(told).toEqual({
      n1: expect.stringMatching(/^DOWN vanished/),
      n4: expect.stringMatching(/^POWER_DOWN_ASAP/),
      n7: 'POWER_DOWN_ASAP it has no node of this name',
    });
    expect(await world.nodes()).toMatchObject([{ name: 'n3', address: addresses.n3 }, { name: 'n4' }]);
  });
});

const machines = [{ provisioner: 'local', type: 'process' }];

describe('the command line', () => {
  it('resumes and suspends through the service and scontrol', async () => {
    const pools = { cpu: { maxNodes: 1, machines, slurm: { nodes: 'n[1-3]' } } };
    const service = await startInProcess({ config: { pools } });
    onTestFinished(() => service.dispose());
    const jobs = JSON.stringify({ jobs: [{ job_id: 1, nodes_resume: 'n[1-2]', extra: null }] });
    const dir = folderWith({ scontrol: '#!/bin/sh\necho "$*" >>"$0.log"\n', jobs });
    chmodSync(join(dir, 'scontrol'), 0o700);
    const env = { ...envOf(service), PATH: dir, SLURM_RESUME_FILE: join(dir, 'jobs') };

    expect(await muster(['slurm', 'resume', 'n[1-3]'], { env })).toMatchObject({
      code: 1,
      stderr: expect.stringContaining('n3 is up'),
    });
    const calls = readFileSync(join(dir, 'scontrol.log'), 'utf8');
    expect(calls).toContain('update NodeName=n1,n2 State=DOWN Reason=Muster: The pool cpu has no room for a job');
    expect(calls).toContain('update NodeName=n3 NodeAddr=127.0.0.1\n');
    expect((await muster(['slurm', 'suspend', 'n[1-3]'], { env })).code).toBe(0);
    expect((await service.request('GET', '/v1/nodes/n3')).body.reason).toBe('deleted');
    const json = async (...args: string[]) =>
      JSON.parse((await muster(['slurm', ...args, '-o', 'json'], { env })).stdout);
    expect(await json('suspend', 'n[1-2]')).toEqual({ names: ['n1', 'n2'], ok: true });
    expect(await json('resume', 'other')).toEqual({ names: ['other'], ok: false });
    expect(await json('sync')).toEqual({ ok: true });
    expect((await muster(['slurm', 'resume', 'n[3-1]'], { env })).code).toBe(2);
    expect((await muster(['slurm', 'config'], { env })).stdout).toMatch(/^NodeName=n\[1-3\] .*State=CLOUD$/m);
    expect((await service.request('POST', '/v1/slurm/resume', { names: ['n1'] }, { token: null })).status).toBe(401);
  });

  it('has its routes in the OpenAPI document, with answers as they are', async () => {
    const pools = { cpu: { maxNodes: 1, machines, slurm: { nodes: 'n[1-2]' } } };
    const { request, dispose } = await startInProcess({ config: { pools } });
    onTestFinished(dispose);
    const { paths, components } = (await request('GET', '/openapi.json')).body;
    const ajv = new Ajv2020({ strict: false, validateFormats: false });
    for (const action of ACTIONS) {
      const path = `/v1/slurm/${action}`;
      const { operationId, responses } = paths[path].post;
      expect(operationId.toLowerCase()).toBe(`slurm${action}`);
      const { body } = await request('POST', path, action === 'layout' ? {} : { names: ['n1', 'n2'] });
      ajv.validate({ ...responses[200].content['application/json'].schema, components }, body);
      expect(ajv.errors).toBeNull();
    }
  });

  it('prints slurm.conf from a file alone', async () => {
    const { stdout } = await muster(['slurm', 'config', '-c', join(import.meta.dirname, '../../examples/slurm.yaml')]);
    expect(stdout).toContain('NodeName=cpu-[001-100] CPUs=2 RealMemory=3686 State=CLOUD\n');
    expect(stdout).toContain('ResumeTimeout=1020\n');
  });

  it('has wrappers that find their settings, keep the exit code and log, with no variables or open descriptors', () => {
    const dir = folderWith({ node: '#!/bin/sh\nshift\necho "$* with $MUSTER_URL" >&2\nexit 3\n' });
    const settings = folderWith({
      'muster.env': `MUSTER_URL=u\nMUSTER_NODE=${dir}/node\nMUSTER_SLURM_LOG=${dir}/log\n`,
    });
    chmodSync(join(dir, 'node'), 0o700);
    symlinkSync(join(import.meta.dirname, '../../bin/muster-slurm-fail'), join(dir, 'link'));
    const { status } = spawnSync('/bin/sh', ['-c', 'exec "$0" "n[1-2]" <&- >&- 2>&-', join(dir, 'link')], {
      env: { SLURM_CONF: join(settings, 'slurm.conf') },
    });
    expect(status).toBe(3);
    expect(readFileSync(join(dir, 'log'), 'utf8')).toMatch(/Z fail\[\d+\] slurm fail n\[1-2\] with u\n$/);
  });
});

it.each([
  [{ slurm: { nodes: 'n[2-1]' } }, 'pools.b.slurm.nodes: has the range 2-1'],
  [{ slurm: { nodes: 'n/[1-2]' } }, 'must give host names'],
  [{ slurm: { nodes: 'a[2-3]' } }, 'has a2, and so does the pool a'],
  [{ slurm: { nodes: 'b1' }, minNodes: 1 }, 'pools.b.minNodes'],
])('refuses the pool %j', (keys, cause) => {
  const pools = { a: { maxNodes: 1, machines, slurm: { nodes: 'a[1-2]' } }, b: { maxNodes: 1, machines, ...keys } };
  const document = { provisioners: { local: { cloud: 'local' } }, pools };
  expect(refusalOf(() => parseConfig({ document, baseDir: '/' }, REGISTRY)).message).toContain(cause);
});
