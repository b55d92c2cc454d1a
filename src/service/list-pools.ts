import type { Caller, Muster } from './muster.js';
import type { PoolView } from './operations/views.js';

/** Every pool that the caller may see, over all pages. */
export async function listEveryPool(muster: Muster, caller: Caller): Promise<PoolView[]> {
  const pools: PoolView[] = [];
  let pageToken: string | undefined;
  do {
    const page = await muster.call('listPools', caller, { pageToken });
    pools.push(...page.pools);
    pageToken = page.nextPageToken;
  } while (pageToken);
  return pools;
}
