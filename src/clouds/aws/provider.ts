import { GetConsoleOutputCommand, RunInstancesCommand } from '@aws-sdk/client-ec2';
import type { ProviderContext } from '../definition.js';
import { asCloudError, CloudError } from '../errors.js';
import { launchOnce } from '../kit/launch.js';
import { type Call, type Instance, type Outcome, type Provider, TAGS } from '../provider.js';
import { inOwnAccount } from './account.js';
import { Api } from './api.js';
import { attest } from './attest.js';
import { AwsCatalog } from './catalog.js';
import { check } from './check.js';
import { adviseFewer } from './errors.js';
import { Images } from './images.js';
import { itemsOf, sendForInstances } from './instance-xml.js';
import { describe, search, toInstance } from './instances.js';
import { Ec2Power } from './power.js';
import { Terminator } from './remove.js';
import { type AwsRequest, prepare } from './request.js';
import type { AwsSettings } from './settings.js';

const MAX_BATCH = 1000;

async function launch(api: Api, images: Images, request: AwsRequest, call: Call): Promise<Outcome> {
  const { MinCount, MaxCount, UserData = '' } = request.input;
  const command = new RunInstancesCommand(await images.withDisks(request, call));
  const { instancesSet } = await api
    .send(call, undefined, (to) => sendForInstances(api, command, to), [UserData])
    .catch((error: unknown) => {
      throw MinCount === MaxCount ? error : adviseFewer(asCloudError(error));
    });
  const instances = itemsOf(instancesSet).map((found) => toInstance(found, request.owner));
  // EC2 launches at least `MinCount` or fails, so an empty success came from something in between.
  if (!instances.length) throw new CloudError('unknown', 'EmptyReply', 'The reply to RunInstances names no instance');
  if (instances.length >= MaxCount) return { kind: 'done', instances };
  const message = `EC2 had room for ${instances.length} of ${MaxCount} instances`;
  return { kind: 'done', instances, shortfall: new CloudError('capacity', 'PartialLaunch', message) };
}

/** A partial launch looks like a lagging listing. Only repeating the request tells them apart. */
async function follow(api: Api, { owner, input }: AwsRequest, call: Call): Promise<Outcome> {
  const filters = { [`tag:${TAGS.launch}`]: [owner.launch], [`tag:${TAGS.ledger}`]: [owner.ledger] };
  const found = new Map<string, Instance>();
  for await (const instance of search(api, filters, call)) found.set(instance.id, instance);
  const instances = [...found.values()];
  return instances.length >= input.MaxCount ? { kind: 'done', instances } : { kind: 'unknown', instances };
}

async function readConsole(api: Api, InstanceId: string, call: Call): Promise<string> {
  const read = (Latest?: boolean): Promise<{ Output?: string }> =>
    api.send(call, 'read', (to) => api.ec2.send(new GetConsoleOutputCommand({ InstanceId, Latest }), to));
  const { Output = '' } = await read(true).catch((error: unknown) => {
    // Only Nitro instances have live output.
    if (asCloudError(error).code !== 'UnsupportedOperation') throw error;
    return read();
  });
  return Buffer.from(Output, 'base64').toString();
}

export function createProvider(context: ProviderContext<AwsSettings>): Provider<AwsRequest, AwsSettings> {
  const api = new Api(context);
  const images = new Images(api);
  const catalog = new AwsCatalog(api, images);
  const terminator = new Terminator(api);
  const power = new Ec2Power(api);
  const maxBatch = Math.min(MAX_BATCH, context.provisioner.rateLimits.instances?.burst ?? MAX_BATCH);
  return {
    traits: { maxBatch, maxParallel: 4, replay: 'safe' },
    prepare,
    launch: (request, call) => launchOnce(call, (watched) => launch(api, images, request, watched)),
    follow: (request, _handle, call) => follow(api, request, call),
    list: (call) => terminator.noting(search(api, { [`tag:${TAGS.cluster}`]: [context.cluster] }, call)),
    describe: async (refs, call) => inOwnAccount(api, await describe(api, refs, call), call),
    remove: async (refs, call) => inOwnAccount(api, await terminator.remove(refs, call), call),
    stop: async (refs, call) => inOwnAccount(api, await power.switch('stop', refs, call), call),
    start: async (refs, call) => inOwnAccount(api, await power.switch('start', refs, call), call),
    catalog: (query, call) => catalog.read(query, call),
    console: (ref, call) => readConsole(api, ref, call),
    attest: async (proof, { id }) => attest(context, proof, id),
    check: (machines, call) => check(api, images, catalog, machines, call),
    close: async () => api.close(),
  };
}
