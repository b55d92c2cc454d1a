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

export function toInstance(found: Ec2Instance, owner: Ownership): Instance {
  const id = found.instanceId ?? '';
  const zone = found.placement?.availabilityZone;
  const state = STATES[found.instanceState?.name ?? ''] ?? 'starting';
  const reason = state === 'starting' || state === 'running' ? '' : (found.stateReason?.code ?? '');
  const facts: Instance = {
    id,
    ref: id,
    state,
    owner,
    type: found.instanceType,
    zone,
    address: found.privateIpAddress || undefined,
    publicAddress: found.ipAddress || undefined,
    providerId: zone && `aws:///${zone}/${id}`,
    preempted: reason.startsWith('Server.SpotInstance') || undefined,
  };
  // A text that was cut from the reply keeps all of that in memory, and its copy doesn't.
  return Object.assign(structuredClone(facts), { error: stateError(reason, found.stateReason?.message) });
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

function withOwner(api: Api, found: Ec2Instance): Instance {
  const tags = Object.fromEntries(itemsOf(found.tagSet).map(({ key, value }) => [key, value]));
  return toInstance(found, readOwner(tags, api.context.cluster) ?? NO_OWNER);
}

export async function* search(api: Api, filters: Record<string, string[]>, call: Call): AsyncGenerator<Instance> {
  for await (const found of find(api, filters, call)) yield withOwner(api, found);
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
  for (const [id, found] of await findById(api, refs, call)) answers.set(id, withOwner(api, found));
  return answers;
}
