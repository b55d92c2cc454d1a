import { TerminateInstancesCommand } from '@aws-sdk/client-ec2';
import { asCloudError, type CloudError } from '../errors.js';
import { chunks, isThrottle } from '../kit/calls.js';
import type { Call, Instance, Missing } from '../provider.js';
import type { Api } from './api.js';
import { describe } from './instances.js';

type Answers = Map<string, Missing | 'going' | CloudError>;

const MAX_IDS = 1000;

/** One bad id fails a whole call. So those that its error names are set aside, or else the batch is halved. */
async function terminate(api: Api, ids: string[], call: Call, answers: Answers, unseen: boolean): Promise<void> {
  try {
    await call.permit('removals', ids.length);
    const command = new TerminateInstancesCommand({ InstanceIds: ids });
    const { TerminatingInstances = [] } = await api.send(call, 'remove', (to) => api.ec2.send(command, to));
    for (const id of ids) answers.set(id, 'going');
    for (const { InstanceId = '', CurrentState } of TerminatingInstances) {
      if (CurrentState?.Name === 'terminated') answers.set(InstanceId, 'gone');
    }
  } catch (thrown) {
    const error = asCloudError(thrown);
    // A policy that goes by tags also denies an instance that no longer exists, since that has none.
    const denied = error.code === 'UnauthorizedOperation';
    const missing = error.code === 'InvalidInstanceID.NotFound' || (unseen && denied);
    // The end of a long message is cut off, perhaps within an id, which then matches none.
    const named = new Set(error.kind === 'invalid' || denied ? error.message.match(/\bi-[0-9a-z]+/g) : []);
    const rest = ids.filter((id) => !named.has(id));
    const halve = rest.length === ids.length && ids.length > 1 && error.kind === 'invalid';
    for (const id of ids) answers.set(id, missing ? 'absent' : error);
    if (rest.length === ids.length && !halve) return;
    for (const part of chunks(rest, halve ? Math.ceil(ids.length / 2) : MAX_IDS)) {
      await terminate(api, part, call, answers, unseen);
    }
  }
}

/** Looks first, so that waiting for a deletion costs only the cheap calls. */
export async function remove(api: Api, refs: string[], call: Call): Promise<Answers> {
  const found = await describe(api, refs, call).catch((thrown: unknown) => {
    if (isThrottle(thrown)) throw thrown;
    // A zone's outage can fail a listing, and must not keep instances alive elsewhere.
    return new Map<string, Instance | Missing>();
  });
  const answers: Answers = new Map();
  const alive: string[] = [];
  const unseen: string[] = [];
  for (const ref of refs) {
    const instance = found.get(ref);
    if (typeof instance === 'string') unseen.push(ref);
    else if (instance?.state === 'gone' || instance?.state === 'going') answers.set(ref, instance.state);
    else alive.push(ref);
  }
  for (const ids of chunks(alive, MAX_IDS)) await terminate(api, ids, call, answers, false);
  for (const ids of chunks(unseen, MAX_IDS)) await terminate(api, ids, call, answers, true);
  return answers;
}
