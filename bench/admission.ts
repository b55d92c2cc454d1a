import { startPostgres } from '../test/support/postgres.js';
import { scale } from './launch.js';
import { sendAll, withConnections } from './rig/http.js';
import { type Figure, median, timed } from './rig/measure.js';
import type { Rig } from './rig/processes.js';

const ROUNDS = 5;

/** Granted requests a second over 64 connections: the median of several rounds, after one to warm up. */
function rate(urls: readonly string[], requests: number): Promise<number> {
  return withConnections(urls, 64, async (connections) => {
    const times: number[] = [];
    while (times.length <= ROUNDS) times.push(await timed(() => sendAll(connections, requests, () => scale(0, 1))));
    return (1000 * requests) / median(times.slice(1));
  });
}

export async function admission(rig: Rig): Promise<Figure[]> {
  const baseline = await rate([await rig.bareRoute()], 3000);
  const limited = await rig.service([await rig.cloud('open', { callMs: 300, rateLimits: true })]);
  const muster = await rate([limited.url], 3000);
  await limited.stop();

  const unlimited = { burst: 1_000_000, perSecond: 1_000_000 };
  const provisioner = { rateLimits: { launch: unlimited, instances: unlimited } };
  const flatOut = await rate(
    [(await rig.service([await rig.cloud('open', { callMs: 300 })], { provisioner })).url],
    3000,
  );
  return [
    { work: "Granted requests, while launching at EC2's limits", unit: '/s', muster, baseline, target: { atLeast: 1 } },
    { work: '  while launching every node, with no limits', unit: '/s', muster: flatOut, baseline },
  ];
}

export async function postgres(rig: Rig): Promise<Figure[]> {
  const server = await startPostgres({ durable: true });
  const figures: Figure[] = [];
  try {
    for (const count of [1, 3]) {
      const account = await rig.cloud('open', { callMs: 300, rateLimits: true });
      const config = { database: await server.createDatabase() };
      const replicas = [];
      while (replicas.length < count) replicas.push(await rig.service([account], { config }));
      const muster = await rate(
        replicas.map(({ url }) => url),
        1000,
      );
      figures.push({
        work: `Granted requests on PostgreSQL, ${count} replica${count > 1 ? 's' : ''}`,
        unit: '/s',
        muster,
      });
      await Promise.all(replicas.map((replica) => replica.stop()));
    }
  } finally {
    await server.dispose();
  }
  return figures;
}
