import type { NodeView } from '../../../client/index.js';
import { messageOf } from '../../../model/errors.js';
import { sleep } from '../../../runtime/clock.js';
import { backoff } from '../../../runtime/loop.js';
import { isStaying, type Standing } from '../protocol.js';
import { actOn, type Controller, deadlineOf, persist, setAddresses, setDown, whyGone } from './controller.js';
import { isOff, isOn, type SlurmNode } from './scontrol.js';

const USUAL_LIMIT_MS = 900_000;
/** Long enough for a restart of the service. After it, Slurm is better off trying other nodes. */
const FIRST_ANSWER_MS = 30_000;

type Seen = Map<string, SlurmNode> | undefined;

function shows(seen: Seen, name: string, test: (node: SlurmNode) => boolean): boolean {
  const node = seen?.get(name);
  return node !== undefined && test(node);
}

/** One run of ResumeProgram. It stays until each of its nodes is up or DOWN, or until Slurm's time is over. */
class Resumption {
  /** The names that have no slot yet, with the reason. */
  readonly #queued = new Map<string, string>();
  /** The ids of the nodes that are on their way, by name. */
  readonly #coming = new Map<string, string>();
  readonly #addressed = new Map<string, string | undefined>();

  constructor(
    private readonly controller: Controller,
    private readonly jobs: string[][],
  ) {}

  async run(names: string[], limit?: number): Promise<void> {
    const { controller } = this;
    const { clock, ask, scontrol } = controller;
    const started = clock.elapsed();
    const deadline = deadlineOf(started, limit ?? (await scontrol.timeouts()).resume ?? USUAL_LIMIT_MS);
    try {
      await this.#request(names, Math.min(deadline, started + FIRST_ANSWER_MS));
    } catch (error) {
      // Slurm may resume a name twice, so one of these may be at work already.
      const seen = await this.#slurmNodes();
      const waiting = names.filter((name) => !shows(seen, name, isOn));
      await scontrol.setState('DOWN', new Map(waiting.map((name) => [name, messageOf(error)])));
      throw error;
    }
    for (let round = 0; this.#queued.size || this.#coming.size; round++) {
      const pause = backoff(round >> 2, 250, 2000);
      if (clock.elapsed() + pause >= deadline) return this.#giveUp();
      await sleep(clock, pause);
      if (this.#coming.size) {
        const { nodes } = await persist(controller, deadline, () => ask('status', { names: [...this.#coming.keys()] }));
        await this.#follow(nodes);
      }
      if (this.#queued.size) await this.#requestAgain(deadline);
    }
  }

  async #request(names: string[], deadline: number): Promise<void> {
    const { controller, jobs } = this;
    const { nodes } = await persist(controller, deadline, () => controller.ask('resume', { names, jobs }));
    const down = new Map<string, string>();
    for (const { name, node, refused, retry } of nodes) {
      if (retry) {
        if (!this.#queued.has(name)) controller.note(`${name} waits. ${refused}`);
        this.#queued.set(name, refused ?? '');
        continue;
      }
      this.#queued.delete(name);
      if (node) this.#coming.set(name, node.id);
      else down.set(name, refused ?? whyGone(node));
    }
    await setDown(controller, down);
    await this.#follow(nodes.filter(({ node }) => node));
  }

  /** A name that Slurm has given up meanwhile has had its suspend already, so nobody would delete its node. */
  async #requestAgain(deadline: number): Promise<void> {
    const seen = await this.#slurmNodes();
    for (const name of this.#queued.keys()) {
      if (!shows(seen, name, isOff)) continue;
      this.#queued.delete(name);
      this.controller.fail(`${name} is not waited for, since Slurm has it powered down`);
    }
    if (this.#queued.size) await this.#request([...this.#queued.keys()], deadline);
  }

  async #follow(standings: Standing[]): Promise<void> {
    const { controller } = this;
    const down = new Map<string, string>();
    const stuck: NodeView[] = [];
    const alive: (NodeView & Pick<Standing, 'needsRegistering'>)[] = [];
    for (const { name, node, needsRegistering, passing } of standings) {
      if (!node || node.id !== this.#coming.get(name)) this.#coming.delete(name);
      else if (!isStaying(node)) down.set(name, whyGone(node));
      else if (node.state === 'pending' && node.message && !node.instanceId && !passing) {
        // Every machine of the pool has refused it.
        down.set(name, node.message);
        stuck.push(node);
      } else alive.push({ ...node, needsRegistering });
    }
    for (const name of down.keys()) this.#coming.delete(name);
    for (const node of stuck) await actOn(controller, 'deleteNode', node);
    if (down.size) {
      const seen = await this.#slurmNodes();
      for (const { name, node } of standings) {
        // Slurm itself may have given a node back while it booted, which is no failure.
        const givenBack = node?.reason === 'deleted' && shows(seen, name, isOff);
        // DOWN would end its jobs. `sync` has Slurm power it down after them.
        const atWork = node?.state === 'draining' && shows(seen, name, isOn);
        if (givenBack || atWork) down.delete(name);
      }
      await setDown(controller, down);
    }

    const moved = alive.filter(({ name, address }) => address && this.#addressed.get(name) !== address);
    for (const { name, address } of await setAddresses(controller, moved)) this.#addressed.set(name, address);
    for (const { name, state, address } of alive) {
      if (state === 'pending' || !address) continue;
      this.#coming.delete(name);
      controller.note(`${name} is up`);
    }
    await this.#register(alive.filter((node) => node.needsRegistering && node.state === 'pending' && node.address));
  }

  async #register(nodes: NodeView[]): Promise<void> {
    const seen = nodes.length ? await this.#slurmNodes() : undefined;
    if (!seen) return;
    for (const node of nodes) {
      const slurm = seen.get(node.name);
      if (slurm && isOn(slurm)) await actOn(this.controller, 'registerNode', node);
      if (slurm) continue;
      this.#coming.delete(node.name);
      this.controller.note(`${node.name} was launched, but Slurm does not list it, so it is left to register`);
    }
  }

  /** Slurm now runs ResumeFailProgram for those that are not up, which deletes them. */
  async #giveUp(): Promise<void> {
    await setDown(this.controller, this.#queued);
    for (const name of this.#coming.keys()) this.controller.fail(`${name} is not up yet, and the time is over`);
  }

  #slurmNodes(): Promise<Seen> {
    return this.controller.scontrol.nodes().catch(() => undefined);
  }
}

/** `limit` stands in for Slurm's ResumeTimeout. */
export function resume(controller: Controller, names: string[], jobs: string[][], limit?: number): Promise<void> {
  return new Resumption(controller, jobs).run(names, limit);
}
