import { readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { type Call, Connection } from './http.js';
import { timed } from './measure.js';
import type { Service } from './processes.js';

export const HEALTH: Call = { method: 'GET', path: '/healthz' };

/** Of the event loop alone. Unlike a wait, it hardly grows when other programs share the machine. */
export function loopCpuOf({ pid }: Service): number {
  return Number(readFileSync(`/proc/${pid}/schedstat`, 'utf8').split(' ')[0]) / 1e6;
}

/** Sends a call every so often until it is stopped, and then gives the longest wait, and the most CPU during one. */
export async function probe(
  service: Service,
  request: Call,
  everyMs: number,
): Promise<() => Promise<{ wait: number; cpu: number }>> {
  const connection = await Connection.open(service.url);
  const longest = { wait: 0, cpu: 0 };
  let isOn = true;
  const probing = (async () => {
    for (; isOn; await sleep(everyMs)) {
      const cpu = loopCpuOf(service);
      longest.wait = Math.max(longest.wait, await timed(() => connection.send(request)));
      longest.cpu = Math.max(longest.cpu, loopCpuOf(service) - cpu);
    }
  })();
  return async () => {
    isOn = false;
    await probing.finally(() => connection.close());
    return longest;
  };
}
