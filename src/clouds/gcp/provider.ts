import type { ProviderContext } from '../definition.js';
import { tryEachRef } from '../kit/calls.js';
import { launchOnce } from '../kit/launch.js';
import { type Provider, TAGS } from '../provider.js';
import { GcpApi } from './api.js';
import { Attestor } from './attest.js';
import { catalog } from './catalog.js';
import { check } from './check.js';
import type { GcpSettings } from './definition.js';
import { describeAll, listZone, locate, remove } from './instances.js';
import { follow, launch } from './launch.js';
import { type GcpRequest, prepare } from './request.js';

export function createProvider(context: ProviderContext<GcpSettings>): Provider<GcpRequest, GcpSettings> {
  const { cluster } = context;
  const zones = [...new Set(context.provisioner.settings.zones)];
  const api = new GcpApi(context);
  const attestor = new Attestor(api, context.clock);
  return {
    traits: { maxBatch: 500, maxParallel: 4, replay: 'safe' },
    prepare: (spec) => prepare(spec, context.secrets),
    launch: (request, call) => launchOnce(call, (watched) => launch(api, request, watched)),
    follow: (request, handle, call) => follow(api, request, handle, call),
    async *list(call) {
      for (const zone of zones) yield* listZone(api, cluster, zone, [TAGS.cluster, cluster], call);
    },
    describe: (refs, call) => describeAll(api, cluster, refs, call),
    remove: (refs, call) => tryEachRef(refs, (ref) => remove(api, ref, call)),
    catalog: (machines, call) => catalog(api, machines, call),
    async console(ref, call) {
      const port = { ...locate(api, ref), port: 1 };
      const [output] = await api.send(call, 'read', (options) => api.instances.getSerialPortOutput(port, options));
      return output.contents ?? '';
    },
    attest: (proof, expected, call) => attestor.verify(proof, expected, call),
    check: (machines, call) => check(api, cluster, zones, machines, call),
  };
}
