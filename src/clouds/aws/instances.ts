import { isDeepStrictEqual } from 'node:util';
import { DescribeInstancesCommand } from '@aws-sdk/client-ec2';
import { inSlices } from '../../model/lists.js';
import { CloudError } from '../errors.js';
import { NO_OWNER } from '../kit/tags.js';
import type { Call, Instance, InstanceState, Missing, Ownership } from '../provider.js';
import { readOwner } from '../requests.js';
import { type Api, MAX_FILTER_VALUES } from './api.js';
import { stateError } from './errors.js';
import { type Ec2Instance, itemsOf, sendForInstances } from './instance-xml.js';

const STATES: Record<string, InstanceState> = {
  pending: 'starting',
  running: 'running',
  stopping: 'stopped',
  stopped: 'stopped',
  'shutting-down': 'going',
  terminated: 'gone',
};

/** A text that was cut from a reply keeps all of that in memory, and its copy doesn't. */
function copyOf<T>(value: T): T {
  return JSON.parse(JSON.stringify(value));
}

export function toInstance(found: Ec2Instance, owner: Ownership): Instance {
  const { instanceId = '', instanceType, placement, privateIpAddress, ipAddress } = found;
  const { id, type, zone, address, publicAddress } = copyOf({
    id: instanceId,
    type: instanceType,
    zone: placement?.availabilityZone,
    address: privateIpAddress || undefined,
    publicAddress: ipAddress || undefined,
  });
  const state = STATES[found.instanceState?.name ?? ''] ?? 'starting';
  const reason = state === 'starting' || state === 'running' ? '' : (found.stateReason?.code ?? '');
  return {
    id,
    ref: id,
    state,
    owner,
    type,
    zone,
    address,
    publicAddress,
    providerId: zone && `aws:///${zone}/${id}`,
    preempted: reason.startsWith('Server.SpotInstance') || undefined,
    error: stateError(reason, found.stateReason?.message),
  };
}

async function* find(api: Api, filters: Record<string, string[]>, call: Call): AsyncGenerator<Ec2Instance> {
  const Filters = Object.entries(filters).map(([Name, Values]) => ({ Name, Values }));
  const pages = api.pages(call, async (NextToken, options) => {
    const command = new DescribeInstancesCommand({ Filters, MaxResults: 1000, NextToken });
    const { reservationSet, nextToken } = await sendForInstances(api, command, options);
    return { reservationSet, NextToken: nextToken };
  });
  for await (const { reservationSet } of pages) {
    // EC2 always sends the set, empty or not, so this came from something in between.
    if (reservationSet === undefined)
      throw new CloudError('unknown', 'EmptyReply', 'The reply to DescribeInstances is not a listing');
    yield* itemsOf(reservationSet).flatMap(({ instancesSet }) => itemsOf(instancesSet));
  }
}

function ownerOf(api: Api, found: Ec2Instance): Ownership {
  const tags = Object.fromEntries(itemsOf(found.tagSet).map(({ key, value }) => [key, value]));
  return readOwner(tags, api.context.cluster) ?? NO_OWNER;
}

export async function* search(api: Api, filters: Record<string, string[]>, call: Call): AsyncGenerator<Instance> {
  // The instances of a launch come together, and share one.
  let owner = NO_OWNER;
  for await (const found of find(api, filters, call)) {
    const own = ownerOf(api, found);
    if (!isDeepStrictEqual(own, owner)) owner = copyOf(own);
    yield toInstance(found, owner);
  }
}

/** Asks through a filter, because one unknown id in `InstanceIds` fails the whole call. */
export async function findById(api: Api, refs: string[], call: Call): Promise<Map<string, Ec2Instance>> {
  const byId = new Map<string, Ec2Instance>();
  for (const ids of inSlices(refs, MAX_FILTER_VALUES)) {
    for await (const found of find(api, { 'instance-id': ids }, call)) byId.set(found.instanceId ?? '', found);
  }
  return byId;
}

export async function describe(api: Api, refs: string[], call: Call): Promise<Map<string, Instance | Missing>> {
  const answers = new Map<string, Instance | Missing>(refs.map((ref) => [ref, 'absent']));
  for (const [id, found] of await findById(api, refs, call)) answers.set(id, toInstance(found, ownerOf(api, found)));
  return answers;
}
