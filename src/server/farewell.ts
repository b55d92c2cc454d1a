import { systemClock as clock, sleep } from '../runtime/clock.js';
import type { Caller, Muster } from '../service/muster.js';
import { LIMITS } from '../service/operations/declare.js';

/** Who the audit log names for what the process does by itself. */
export const PROCESS_CALLER: Caller = { name: 'muster serve', role: 'admin' };

const REMOVAL_MS = 15_000;
const PAUSE_MS = 50;

export async function countLiveNodes(muster: Muster): Promise<number> {
  let count = 0;
  let pageToken: string | undefined;
  do {
    const page = await muster.call('listPools', PROCESS_CALLER, pageToken ? { pageToken } : {});
    for (const pool of page.pools) for (const nodes of Object.values(pool.counts)) count += nodes;
    pageToken = page.nextPageToken;
  } while (pageToken);
  return count;
}

/** Goes through the ledger, so that the next start neither misses these nodes nor replaces them. */
export async function deleteEveryNode(muster: Muster): Promise<void> {
  const { pools } = await muster.call('listPools', PROCESS_CALLER, {});
  for (const { name, desired } of pools) {
    if (desired > 0) await muster.call('setSize', PROCESS_CALLER, { pool: name, desired: 0 });
  }
  for (const deadline = clock.now() + REMOVAL_MS; clock.now() < deadline; await sleep(clock, PAUSE_MS)) {
    const { nodes } = await muster.call('listNodes', PROCESS_CALLER, { pageSize: LIMITS.pageSize });
    if (nodes.length === 0) return;
    const staying = nodes.filter(({ state }) => state !== 'terminating');
    await Promise.allSettled(staying.map(({ id }) => muster.call('deleteNode', PROCESS_CALLER, { id, force: true })));
  }
}
