import { StartInstancesCommand, StopInstancesCommand } from '@aws-sdk/client-ec2';
import { groupBy } from '../../model/lists.js';
import { asCloudError, CloudError } from '../errors.js';
import { type Action, type Power, PowerRequests } from '../kit/power.js';
import { timeSlice } from '../kit/slice.js';
import type { Call, Missing, Switch } from '../provider.js';
import type { Api } from './api.js';
import { Batches, failsAll } from './batches.js';
import { stateError } from './errors.js';
import { findById } from './instances.js';

const POWER: Record<string, Power | Missing> = {
  running: 'running',
  stopped: 'stopped',
  'shutting-down': 'going',
  terminated: 'gone',
};

/** If a single instance is refused for this reason, all others of its type and zone would be too. */
const NO_ROOM = /^(InsufficientInstanceCapacity|VcpuLimitExceeded)$/;

interface Pass {
  action: Action;
  call: Call;
  answers: Map<string, Switch>;
  isOver(): boolean;
}

/** Stops and starts, in batches. */
export class Ec2Power {
  readonly #requests: PowerRequests;
  readonly #batches = new Batches();

  constructor(private readonly api: Api) {
    this.#requests = new PowerRequests(api.context.clock);
  }

  /** A batch that fails may have changed some of its instances, so each is looked at before it is sent again. */
  async switch(action: Action, refs: string[], call: Call): Promise<Map<string, Switch>> {
    this.#requests.prune();
    const pass: Pass = { action, call, answers: new Map(), isOver: timeSlice(this.api.context.clock) };
    let left = [...new Set(refs)];
    while (left.length) left = await this.#sendAll(pass, await this.#due(pass, left));
    for (const [ref, answer] of pass.answers) {
      const comesAgain = answer instanceof CloudError && (answer.kind === 'unknown' || answer.kind === 'throttled');
      if (!comesAgain) this.#batches.forget(ref);
    }
    return pass.answers;
  }

  /** Answers for those that need no request. Gives the rest, each with the stock that it draws on. */
  async #due({ action, call, answers }: Pass, refs: string[]): Promise<Map<string, string>> {
    const found = await findById(this.api, refs, call).catch(asCloudError);
    const due = new Map<string, string>();
    for (const ref of refs) {
      if (found instanceof CloudError) {
        answers.set(ref, this.#requests.unseen(ref, found));
        continue;
      }
      const { instanceState, stateReason: reason, instanceType, placement } = found.get(ref) ?? {};
      const power = found.has(ref) ? (POWER[instanceState?.name ?? ''] ?? 'changing') : 'absent';
      // A start that fails late leaves the instance stopped, with the reason.
      const next = await this.#requests.next(action, ref, power, () =>
        power === 'stopped' ? stateError(reason?.code ?? '', reason?.message) : undefined,
      );
      if (next !== 'send') answers.set(ref, next);
      else due.set(ref, action === 'start' ? `${instanceType} ${placement?.availabilityZone}` : '');
    }
    return due;
  }

  /** Returns the instances whose whole batch was refused, since another instance in it may have been the cause. */
  async #sendAll(pass: Pass, due: Map<string, string>): Promise<string[]> {
    const { answers } = pass;
    const groups = [...groupBy([...due.keys()], (id) => due.get(id)).values()];
    const exhausted = new Map<string | undefined, CloudError>();
    const again: string[] = [];
    for (const [at, ids] of [...this.#batches.split(() => groups)].entries()) {
      // The first request is made however long the look took.
      if (at > 0 && pass.isOver()) return [];
      const stock = due.get(ids[0] ?? '');
      const known = exhausted.get(stock);
      const error = known ?? (await this.#send(pass, ids).catch(asCloudError));
      if (!error) continue;
      if (known || failsAll(error, true)) {
        for (const id of ids) answers.set(id, error);
        if (known) continue;
        return [];
      }
      if (ids.length === 1 && NO_ROOM.test(error.code)) exhausted.set(stock, error);
      const blamed = new Set(this.#batches.blame(ids, error));
      for (const id of ids) {
        if (error.kind === 'unknown') answers.set(id, error);
        else if (blamed.has(id)) answers.set(id, this.#refusal(id, error));
        else again.push(id);
      }
    }
    return pass.isOver() ? [] : again;
  }

  async #send({ action, call, answers }: Pass, InstanceIds: string[]): Promise<undefined> {
    const { api } = this;
    await call.permit(action === 'stop' ? 'stops' : 'starts', InstanceIds.length);
    const changes = await api.send(call, action, async (to) =>
      action === 'stop'
        ? (await api.ec2.send(new StopInstancesCommand({ InstanceIds }), to)).StoppingInstances
        : (await api.ec2.send(new StartInstancesCommand({ InstanceIds }), to)).StartingInstances,
    );
    const mentioned = new Set(changes?.map(({ InstanceId }) => InstanceId));
    for (const id of InstanceIds) {
      if (mentioned.has(id)) answers.set(id, this.#requests.accept(id, { action }));
      else answers.set(id, new CloudError('unknown', 'EmptyReply', `The reply to a ${action} does not mention ${id}`));
    }
  }

  #refusal(id: string, error: CloudError): Switch {
    if (error.code === 'InvalidInstanceID.NotFound') return 'absent';
    return error.code === 'IncorrectInstanceState' ? this.#requests.busy(id, error) : error;
  }
}
