// A scheduler that gives its tasks ids and sizes, follows its assignments, and moves work off draining nodes.
import assert from 'node:assert/strict';
import { ask, type Stage } from './stage.js';
import { MOVABLE } from './timers.js';

interface Task {
  needs: { cpu: number; memory: string; duration?: string };
  preemptible: boolean;
  endsAt: number;
  assigned?: string;
  node?: string;
}

export class Scheduler {
  readonly tasks = new Map<string, Task>();
  /** Without faults and other callers, it can hold each assignment to what the node really has. */
  isAlone = false;
  #serial = 0;

  constructor(private readonly stage: Stage) {}

  get waiting() {
    return [...this.tasks].filter(([, task]) => !task.node);
  }

  submit(lasts: number) {
    const { dice, world } = this.stage;
    const needs = {
      cpu: dice.pick([0.5, 1, 1, 2, 3, 6]),
      memory: '1Gi',
      duration: dice.pick([undefined, '10m', '3d']),
    };
    const id = `${dice.chance(0.8) ? MOVABLE : 'pinned-'}${this.#serial++}`;
    this.tasks.set(id, { needs, preemptible: dice.chance(0.5), endsAt: world.clock.now() + lasts });
  }

  /** It sends its calls, and does not wait for their answers. */
  act(ttl: string) {
    const { stage } = this;
    const slots = new Map(stage.promises.slots.map((slot) => [slot.id, slot]));
    for (const [id, task] of this.tasks) {
      const state = slots.get(task.node ?? '')?.state;
      const hasEnded = task.endsAt <= stage.world.clock.now();
      if (hasEnded) this.tasks.delete(id);
      if (task.node && (hasEnded || (state !== 'registered' && (state !== 'draining' || id.startsWith(MOVABLE)))))
        this.#stop(id, task);
      else if (!hasEnded && !task.node && slots.get(task.assigned ?? '')?.state === 'registered') this.#start(id, task);
    }
    const tasks = this.waiting.map(([id, { needs, preemptible }]) => ({ id, preemptible, ...needs }));
    ask(stage, 'ann', 'putDemand', { source: 'queue', ttl, tasks }, ({ assignments }) => {
      for (const [id, task] of this.tasks) task.assigned = assignments.find((each) => each.task === id)?.node;
    });
  }

  #start(id: string, task: Task) {
    const { promises, count } = this.stage;
    const node = task.assigned as string;
    task.assigned = undefined;
    ask(
      this.stage,
      'ann',
      'claimNode',
      { id: node, claim: id, ...task.needs, movable: id.startsWith(MOVABLE) },
      (view) => {
        task.node = node;
        promises.claims.set(node, new Set([...(promises.claims.get(node) ?? []), id]));
        const own = [...this.tasks.values()].filter((other) => other.node === node);
        count(own.length > 1 ? 'task on a shared node' : 'task on its own node');
        if (!this.isAlone) return;
        assert(task.preemptible || view.market !== 'spot', `Assignment: ${id} is not preemptible, and is sent to spot`);
        const cpus = own.reduce((sum, { needs }) => sum + needs.cpu, 0);
        assert(cpus <= (view.allocatable?.cpu ?? 0), `Assignment: ${id} overfills ${node}`);
      },
    );
  }

  #stop(id: string, task: Task) {
    const node = task.node as string;
    Object.assign(task, { node: undefined, assigned: undefined });
    this.stage.promises.claims.get(node)?.delete(id);
    ask(this.stage, 'ann', 'releaseClaim', { id: node, claim: id });
  }
}
