import { TerminateInstancesCommand } from '@aws-sdk/client-ec2';
import { asCloudError, CloudError } from '../errors.js';
import { chunks, isThrottle } from '../kit/calls.js';
import { neverConnected } from '../kit/launch.js';
import { timeSlice } from '../kit/slice.js';
import type { Call, Instance, Missing } from '../provider.js';
import type { Api } from './api.js';
import { describe } from './instances.js';

type Answer = Missing | 'going' | CloudError;
type Answers = Map<string, Answer>;

/** By how often an id has been in a call that failed. So none is sent more than three times in a pass. */
const BATCH_SIZES = [1000, 25, 1];
const ALONE = BATCH_SIZES.length - 1;

/** Whether a smaller batch would fare no better. Keys that could describe the instances are not at fault. */
function failsAll(error: CloudError, described: boolean): boolean {
  const badKeys = !described && error.kind === 'auth' && error.code !== 'UnauthorizedOperation';
  return badKeys || error.kind === 'throttled' || neverConnected(error);
}

function answerTo(state: string | undefined, id: string): Answer {
  if (state === 'terminated') return 'gone';
  if (state === 'shutting-down') return 'going';
  return new CloudError('unknown', 'NotTerminated', `After TerminateInstances, ${id} is ${state ?? 'not mentioned'}`);
}

/** One bad id fails a whole call, and its error need not say which. So a batch that fails is sent again in parts. */
export class Terminator {
  /** Kept between calls, so that one which runs out of time is taken up where it stopped. */
  readonly #failures = new Map<string, number>();

  constructor(private readonly api: Api) {}

  /** Looks first, so that waiting for a deletion costs only the cheap calls. */
  async remove(refs: string[], call: Call): Promise<Answers> {
    const found = await describe(this.api, refs, call).catch((thrown: unknown) => {
      if (isThrottle(thrown)) throw thrown;
      // A zone's outage can fail a listing, and must not keep instances alive elsewhere.
      return new Map<string, Instance | Missing>();
    });
    const answers: Answers = new Map();
    for (const [ref, instance] of found) {
      const state = typeof instance === 'string' ? undefined : instance.state;
      if (state === 'gone' || state === 'going') answers.set(ref, state);
    }
    const unseen = new Set(refs.filter((ref) => typeof found.get(ref) === 'string'));
    const isOver = timeSlice(this.api.context.clock);
    for (const ids of this.#batches(refs, unseen, answers)) {
      if (isOver()) break;
      const error = await this.#terminate(ids, answers, call).catch(asCloudError);
      if (!error) continue;
      if (failsAll(error, found.size > 0)) {
        for (const id of ids) answers.set(id, error);
        break;
      }
      this.#blame(ids, error, unseen, answers);
    }
    for (const [ref, answer] of answers) if (!(answer instanceof CloudError)) this.#failures.delete(ref);
    return answers;
  }

  #failuresOf(id: string): number {
    return this.#failures.get(id) ?? 0;
  }

  /** Ids that EC2 did not describe are likely to fail, so they go apart. Those that have failed most go last. */
  *#batches(refs: string[], unseen: Set<string>, answers: Answers): Generator<string[]> {
    for (const [level, size] of BATCH_SIZES.entries()) {
      const due = refs.filter((id) => !answers.has(id) && Math.min(this.#failuresOf(id), ALONE) === level);
      const batches = [false, true].flatMap((missing) =>
        chunks(
          due.filter((id) => unseen.has(id) === missing),
          size,
        ),
      );
      yield* batches.sort(([a = ''], [b = '']) => this.#failuresOf(a) - this.#failuresOf(b));
    }
  }

  async #terminate(ids: string[], answers: Answers, call: Call): Promise<undefined> {
    const { api } = this;
    await call.permit('removals', ids.length);
    const command = new TerminateInstancesCommand({ InstanceIds: ids });
    const { TerminatingInstances = [] } = await api.send(call, 'remove', (to) => api.ec2.send(command, to));
    const states = new Map(TerminatingInstances.map((change) => [change.InstanceId, change.CurrentState?.Name]));
    for (const id of ids) answers.set(id, answerTo(states.get(id), id));
  }

  /** Answers for the ids that the error names, and leaves the rest to a smaller batch. */
  #blame(ids: string[], error: CloudError, unseen: Set<string>, answers: Answers): void {
    // The end of a long message is cut off, perhaps within an id, which then matches none.
    const named = new Set(ids.length === 1 ? ids : error.message.match(/\bi-[0-9a-z]+/g));
    // A policy that goes by tags also denies an instance that no longer exists, since that has none.
    const isMissing = (id: string): boolean =>
      error.code === 'InvalidInstanceID.NotFound' || (unseen.has(id) && error.code === 'UnauthorizedOperation');
    for (const id of ids) {
      if (named.has(id)) answers.set(id, isMissing(id) ? 'absent' : error);
      this.#failures.set(id, Math.max(this.#failuresOf(id) + 1, named.has(id) ? ALONE : 0));
    }
  }
}
