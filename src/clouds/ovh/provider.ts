import type { ProviderContext } from '../definition.js';
import { asCloudError } from '../errors.js';
import { launchOnce } from '../kit/launch.js';
import { NO_OWNER } from '../kit/tags.js';
import type { Call, Outcome, Provider } from '../provider.js';
import { OvhCatalog } from './catalog.js';
import { check } from './check.js';
import { Ovh } from './client.js';
import { Directory } from './directory.js';
import { unlessMissing } from './errors.js';
import { type Server, toInstance } from './instances.js';
import { lifecycle } from './lifecycle.js';
import { readName } from './names.js';
import { type OvhRequest, prepare, resolve } from './request.js';
import type { OvhSettings } from './settings.js';

async function launch(ovh: Ovh, directory: Directory, request: OvhRequest, call: Call): Promise<Outcome> {
  try {
    const body = await resolve(directory, request, call);
    const server = await ovh.post<Server>('/instance', body, call);
    return server.id ? { kind: 'done', instances: [toInstance(server, request.owner)] } : { kind: 'unknown' };
  } catch (thrown) {
    const error = asCloudError(thrown);
    // Stock comes back, and an image gets a new id with each update.
    if (error.kind === 'capacity' || error.kind === 'invalid') directory.forget();
    throw error;
  }
}

export function createOvhProvider(context: ProviderContext<OvhSettings>): Provider<OvhRequest, OvhSettings> {
  const { cluster, clock } = context;
  const { region } = context.provisioner.settings;
  const ovh = new Ovh(context);
  const directory = new Directory(ovh, region, clock);
  const catalog = new OvhCatalog(ovh, directory, clock);
  return {
    traits: { maxBatch: 1, maxParallel: 8, replay: 'never' },
    prepare,
    launch: (request, call) => launchOnce(call, (watched) => launch(ovh, directory, request, watched)),
    ...lifecycle(ovh, clock, {
      path: '/instance',
      async list(call) {
        const servers = await ovh.list<Server>(`/instance?region=${region}`, call);
        // A flavor's name is only for show, so a failing catalog must not stop a listing.
        const flavors = servers.length ? await directory.flavors(call).catch(() => []) : [];
        return servers.flatMap((server) => {
          const owner = readName(server.name, cluster);
          return owner ? [toInstance(server, owner, flavors)] : [];
        });
      },
      async get(ref, call) {
        const server = await unlessMissing(ovh.get<Server>(`/instance/${encodeURIComponent(ref)}`, call));
        // An instance that somebody renamed still exists.
        return server && toInstance(server, readName(server.name, cluster) ?? NO_OWNER);
      },
    }),
    catalog: (query, call) => catalog.read(query, call),
    check: (machines, call) => check(ovh, directory, region, machines, call),
  };
}
