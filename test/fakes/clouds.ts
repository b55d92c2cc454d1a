import { gunzipSync } from 'node:zlib';
import { onTestFinished } from 'vitest';
import type { InProcessService } from '../support/service.js';
import { waitFor } from '../support/wait.js';
import { exists } from './azure/machines.js';
import { startAzure } from './azure.js';
import { startEc2 } from './ec2.js';
import { startGcp } from './gcp.js';
import type { FakeCloud } from './http.js';
import type { ModelInstance } from './model.js';
import { startOci } from './oci.js';
import { startOvh } from './ovh.js';

/** The service waits as long as it is told to, and here in real time. */
async function startPromptAzure() {
  const fake = await startAzure();
  fake.quirks.pollSeconds = 0;
  return fake;
}

const STARTERS = { aws: startEc2, azure: startPromptAzure, gcp: startGcp, oci: startOci, ovh: startOvh };

export type CloudName = keyof typeof STARTERS;
export type Fakes<N extends CloudName = CloudName> = { [Name in N]: Awaited<ReturnType<(typeof STARTERS)[Name]>> };

export const CLOUD_NAMES = Object.keys(STARTERS) as CloudName[];

/** Fakes for the length of the current test, and a configuration with a provisioner and a pool named after each. */
export async function startClouds<N extends CloudName>(names: N[], pool: object = {}) {
  const started: [N, FakeCloud][] = [];
  for (const name of names) {
    const fake = (await STARTERS[name]()) as FakeCloud;
    onTestFinished(() => fake.close());
    started.push([name, fake]);
  }
  const byName = <T>(make: (fake: FakeCloud, name: N) => T) =>
    Object.fromEntries(started.map(([name, fake]) => [name, make(fake, name)])) as Record<string, T>;
  const machines = byName(({ type }, provisioner) => ({ provisioner, type }));
  return {
    fakes: byName((fake) => fake) as Fakes<N>,
    all: started.map(([, fake]) => fake),
    machines,
    env: Object.assign({}, ...started.map(([, fake]) => fake.env)) as Record<string, string>,
    config: {
      server: { publicUrl: 'https://muster.example.org' },
      timing: { poll: '250ms', callTimeout: '10m', bench: '1h' } as Record<string, string>,
      provisioners: byName(({ provisioner }) => ({ ...provisioner })),
      pools: byName<object>((_, name) => ({ maxNodes: 6, registerOn: 'running', machines: [machines[name]], ...pool })),
    },
  };
}

/** What a cloud holds. On Azure and OVHcloud that includes the instances for which it found no host. */
export function held(fake: FakeCloud) {
  const { machines, created } = fake as Partial<Fakes['azure'] & Fakes['ovh']>;
  if (machines) return [...machines.vms.values()].filter(exists).length;
  return fake.model.liveCount() + (created ? (fake.leftovers?.().length ?? 0) : 0);
}

/** The most that these clouds held together, as counted after every call to one of them. */
export function watchPeak(fakes: FakeCloud[]) {
  let peak = 0;
  for (const { model } of fakes) {
    const call = model.call.bind(model);
    model.call = async (operation, effect) => {
      const answer = await call(operation, effect);
      peak = Math.max(
        peak,
        fakes.reduce((sum, fake) => sum + held(fake), 0),
      );
      return answer;
    };
  }
  return () => peak;
}

export function joinTokenOf({ userData }: ModelInstance) {
  const text = (userData[0] === 0x1f ? gunzipSync(userData) : userData).toString();
  return /\b[a-z0-9]{16}\.[\w-]{43}/.exec(text)?.[0];
}

/** What a scheduler does with one pool. */
export function poolOf({ request }: Pick<InProcessService, 'request'>, name: string) {
  const view = async () => (await request('GET', `/v1/pools/${name}`)).body;
  const nodes = async () => (await request('GET', `/v1/nodes?pool=${name}`)).body.nodes;
  return {
    view,
    nodes,
    scale: async (count: number, more = {}) =>
      (await request('POST', `/v1/pools/${name}/scale`, { count, ...more })).body,
    async registered(count: number) {
      await waitFor(`${count} registered in ${name}`, async () => (await view()).counts.registered === count);
      return nodes();
    },
    async empty() {
      await request('PUT', `/v1/pools/${name}/size`, { desired: 0 });
      await waitFor(`${name} to empty`, async () => (await nodes()).length === 0);
    },
  };
}
