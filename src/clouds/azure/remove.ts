import { CloudError } from '../errors.js';
import { tryEachRef } from '../kit/calls.js';
import { timeSlice } from '../kit/slice.js';
import type { Call, Missing } from '../provider.js';
import type { Azure } from './client.js';
import { classify, unlessMissing } from './errors.js';
import { getVm, placeOf } from './instances.js';
import { operationOf, readOperation } from './operations.js';
import { type Parts, type Resource, searchGroup } from './parts.js';

type Answer = Missing | 'going' | CloudError;

/** What this process knows of one VM's deletion. */
interface Progress {
  /** When it was last asked about, as a count. */
  turn: number;
  /** Azure is deleting it, so "not found" is no lag. */
  accepted?: boolean;
  operation?: string;
  /** Why the last deletion failed. It stays the answer while the next is under way. */
  failure?: CloudError;
}

function deletionFailed({ kind, code, message, advice }: CloudError = classify({})): CloudError {
  return new CloudError(kind, code, `The deletion failed: ${message}`, advice);
}

export class Remover {
  readonly #progress = new Map<string, Progress>();
  #turns = 0;

  constructor(
    private readonly azure: Azure,
    private readonly parts: Parts,
  ) {}

  /** Deletions wait for a far lower rate than look-ups, so those that are under way are looked at beside them. */
  async remove(refs: string[], call: Call): Promise<Map<string, Answer>> {
    const isOver = timeSlice(this.azure.context.clock);
    const searches = new Map<string, Promise<Resource[]>>();
    const search = (group: string): Promise<Resource[]> => {
      const found = searches.get(group) ?? searchGroup(this.azure, group, call);
      searches.set(group, found);
      return found;
    };
    const turnOf = (ref: string): number => this.#progress.get(ref)?.turn ?? 0;
    const inTurn = refs.toSorted((a, b) => turnOf(a) - turnOf(b));
    const lanes = [true, false].map((accepted) =>
      inTurn.filter((ref) => !!this.#progress.get(ref)?.accepted === accepted),
    );
    const results = await Promise.all(
      lanes.map((lane) => tryEachRef(lane, async (ref) => (isOver() ? undefined : this.#advance(ref, search, call)))),
    );
    const answers = new Map<string, Answer>();
    for (const [ref, answer] of results.flatMap((result) => [...result])) if (answer) answers.set(ref, answer);
    return answers;
  }

  async #advance(ref: string, search: (group: string) => Promise<Resource[]>, call: Call): Promise<Answer> {
    const { azure } = this;
    const progress = this.#progress.get(ref) ?? { turn: 0 };
    progress.turn = ++this.#turns;
    this.#progress.set(ref, progress);
    const place = placeOf(azure, ref);
    const vm = await getVm(azure, place, call);
    if (!vm) {
      if (!(await this.parts.clear(place.name, await search(place.group), call))) return 'going';
      this.#progress.delete(ref);
      return progress.accepted ? 'gone' : 'absent';
    }
    if (vm.provisioningState !== 'Deleting') {
      if (progress.operation) {
        const { ended, error } = await readOperation(azure, progress.operation, call);
        if (!ended) return progress.failure ?? 'going';
        // Where the operation can't be read, the VM is the only witness.
        progress.failure = error || vm.provisioningState === 'Failed' ? deletionFailed(error) : undefined;
        progress.operation = undefined;
      }
      const interfaces = vm.networkProfile?.networkInterfaces?.length ?? 1;
      await call.permit('network', interfaces + Number(azure.settings.publicAddress));
      const deletion = azure.compute(call, 'remove').virtualMachines.delete(place.group, place.name, {
        onResponse: ({ headers }) => (progress.operation = operationOf(headers.toJSON())),
      });
      await unlessMissing(deletion.submitted());
    }
    progress.accepted = true;
    return progress.failure ?? 'going';
  }
}
