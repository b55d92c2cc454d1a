// A scheduler that leaves the choice of machines to Muster. It lists the tasks that wait, starts each on the node that
// it is assigned, and takes work off a node that drains.
//
//   MUSTER_URL=http://127.0.0.1:8080 MUSTER_TOKEN=… npx tsx examples/demand-scheduler.ts examples/tasks.json

import { readFileSync } from 'node:fs';
import { ClientError, createClient } from 'muster-provisioner/client';

interface Task {
  id: string;
  cpu: number;
  memory: string;
  seconds: number;
}

const SOURCE = 'example';
// Should this process die, its list and its claims run out, and the nodes go.
const TTL = '2m';
const RENEW_MS = 30_000;
const NEWS = ['node.registered', 'node.draining', 'node.terminating'];

const muster = createClient({ url: process.env.MUSTER_URL ?? '', token: process.env.MUSTER_TOKEN ?? '' });
const waiting = new Set<Task>(JSON.parse(readFileSync(process.argv[2] ?? 'tasks.json', 'utf8')));
const running = new Map<Task, { node: string; endsAt: number }>();

const needsOf = ({ cpu, memory, seconds }: Task) => ({ cpu, memory, duration: `${seconds}s` });

/** Makes or renews a claim. False if the node has yet to register, or is on its way out. */
async function claim(task: Task, node: string): Promise<boolean> {
  try {
    const { state } = await muster.claimNode({ id: node, claim: task.id, ...needsOf(task), movable: true, ttl: TTL });
    return state === 'registered';
  } catch (error) {
    if (error instanceof ClientError && error.code === 'wrong_state') return false;
    throw error;
  }
}

/** Ends the tasks that are done, queues again those whose node is leaving, and renews the claims of the rest. */
async function tend(): Promise<void> {
  for (const [task, { node, endsAt }] of running) {
    const isDone = endsAt <= Date.now();
    if (!isDone && (await claim(task, node))) continue;
    // A real scheduler would stop or checkpoint the work here, before it releases the claim.
    await muster.releaseClaim({ id: node, claim: task.id });
    running.delete(task);
    if (!isDone) waiting.add(task);
    console.log(`${task.id} ${isDone ? 'ended on' : 'left'} ${node}`);
  }
}

async function place(): Promise<void> {
  const tasks = [...waiting];
  const listed = tasks.map((task) => ({ id: task.id, ...needsOf(task) }));
  const { assignments, unplaced } = await muster.putDemand({ source: SOURCE, tasks: listed, ttl: TTL });
  for (const { task, reason } of unplaced) console.error(`${tasks[task]?.id} waits. ${reason}`);
  const nodes = new Map(assignments.map(({ task, node }) => [task, node]));
  for (const task of tasks) {
    const node = nodes.get(task.id);
    if (!node || !(await claim(task, node))) continue;
    // A real scheduler would start the work here, now that the claim protects it.
    waiting.delete(task);
    running.set(task, { node, endsAt: Date.now() + 1000 * task.seconds });
    console.log(`${task.id} started on ${node}`);
  }
}

const stop = new AbortController();
let wake = (): void => {};

async function watch(): Promise<void> {
  for await (const { type } of muster.watchEvents({}, { signal: stop.signal })) if (NEWS.includes(type)) wake();
}

async function schedule(): Promise<void> {
  for (;;) {
    const woken = new Promise<void>((resolve) => {
      wake = resolve;
    });
    await tend();
    await place();
    if (waiting.size + running.size === 0) return;
    const pause = Math.min(RENEW_MS, ...[...running.values()].map(({ endsAt }) => endsAt - Date.now()));
    const timer = setTimeout(wake, Math.max(0, pause));
    await woken;
    clearTimeout(timer);
  }
}

await Promise.all([watch(), schedule().finally(() => stop.abort())]);
