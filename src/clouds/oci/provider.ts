import type { ProviderContext } from '../definition.js';
import type { Instance, Missing, Provider } from '../provider.js';
import { Addresses } from './addresses.js';
import { OciApi } from './api.js';
import { catalog, check } from './catalog.js';
import { readConsole } from './console.js';
import type { OciSettings } from './definition.js';
import { finder, listCompartment, remove } from './instances.js';
import { launch, settle } from './launch.js';
import { type OciRequest, prepare } from './request.js';

export function createProvider(context: ProviderContext<OciSettings>): Provider<OciRequest, OciSettings> {
  const { cluster, clock } = context;
  const api = new OciApi(context);
  const addresses = new Addresses(api);
  return {
    traits: { maxBatch: 1, maxParallel: 8, replay: 'while-alive' },
    prepare,
    launch: (request, call) => launch(api, request, call),
    settle: (request, handle, call) => settle(api, addresses, request, handle, call),
    async *list(call) {
      const ours = (await listCompartment(api, cluster, call)).filter(({ owner }) => owner.cluster === cluster);
      addresses.keepOnly(ours);
      yield* await addresses.fill(ours, call);
    },
    async describe(refs, call) {
      const found = await Promise.all(refs.map(finder(api, cluster, call)));
      const answers = new Map<string, Instance | Missing>(refs.map((ref) => [ref, 'absent']));
      for (const instance of await addresses.fill(
        found.filter((each) => each !== 'absent'),
        call,
      )) {
        answers.set(instance.ref, instance.state === 'gone' ? 'gone' : instance);
      }
      return answers;
    },
    async remove(refs, call) {
      const find = finder(api, cluster, call);
      return new Map(await Promise.all(refs.map(async (ref) => [ref, await remove(api, find, ref, call)] as const)));
    },
    catalog: (machines, call) => catalog(api, machines, call),
    console: (ref, call) => readConsole(api, clock, ref, call),
    check: (machines, call) => check(api, machines, call),
  };
}
