import { isTransient } from '../../../client/errors.js';
import type { MusterClient, NodeView } from '../../../client/index.js';
import { messageOf } from '../../../model/errors.js';
import { type Clock, sleep } from '../../../runtime/clock.js';
import { backoff } from '../../../runtime/loop.js';
import type { Action, Actions } from '../protocol.js';
import type { Scontrol } from './scontrol.js';

/** What the programs that run beside slurmctld work with. */
export interface Controller {
  ask<A extends Action>(action: A, input: Actions[A]['input']): Promise<Actions[A]['output']>;
  client: Pick<MusterClient, 'deleteNode' | 'registerNode'>;
  scontrol: Pick<Scontrol, 'nodes' | 'timeouts' | 'setAddresses' | 'setState'>;
  clock: Clock;
  note(text: string): void;
  /** Notes it, and makes the command fail when it ends. */
  fail(text: string): void;
}

/** Left for a last word before Slurm's time limit. */
const MARGIN_MS = 5000;

export function deadlineOf(started: number, limit: number): number {
  return started + Math.max(limit / 2, limit - MARGIN_MS);
}

/** Repeats a call through an outage of the service, until `deadline` on the clock's `elapsed`. */
export async function persist<T>({ clock, note }: Controller, deadline: number, call: () => Promise<T>): Promise<T> {
  for (let failures = 0; ; failures++) {
    try {
      return await call();
    } catch (error) {
      const pause = backoff(failures, 500, 5000);
      if (!isTransient(error) || clock.elapsed() + pause >= deadline) throw error;
      if (!failures) note(`${messageOf(error)}. Trying again`);
      await sleep(clock, pause);
    }
  }
}

export function whyGone(node: NodeView | undefined): string {
  return node ? [node.reason, node.message].filter(Boolean).join(': ') : 'it has no node of this name';
}

/** Requeues or fails their jobs now, rather than when one of Slurm's timeouts runs out. */
export async function setDown(controller: Controller, reasons: ReadonlyMap<string, string>): Promise<void> {
  for (const [name, reason] of reasons) controller.fail(`${name} is DOWN: ${reason}`);
  await controller.scontrol.setState('DOWN', reasons);
}

export async function setAddresses({ scontrol, note }: Controller, nodes: readonly NodeView[]): Promise<NodeView[]> {
  const addresses = new Map(nodes.map(({ name, address = '' }) => [name, address]));
  const failed = new Set(await scontrol.setAddresses(addresses));
  const done = nodes.filter(({ name }) => !failed.has(name));
  for (const { name, address } of done) note(`${name} is at ${address}`);
  return done;
}

/** By id, so that it can never touch a later node of the same name. */
export async function actOn(controller: Controller, call: keyof Controller['client'], node: NodeView): Promise<void> {
  await controller.client[call]({ id: node.id }).catch((error) => controller.fail(`${node.name}: ${messageOf(error)}`));
}
