// A scheduler in miniature: it asks for a node for each job, claims a node before using it, and gives every node back.
//
//   MUSTER_URL=http://127.0.0.1:8080 MUSTER_TOKEN=… node examples/scheduler.mjs [POOL]

import { setTimeout as sleep } from 'node:timers/promises';
import { ClientError, createClient } from 'muster-provisioner/client';

const pool = process.argv[2] ?? 'default';
const jobs = ['align', 'sort', 'index'];

async function work(muster, node) {
  for (let job = jobs.shift(); job; job = jobs.shift()) {
    // A claimed node is never scaled away. The claim expires by itself, should this process die.
    await muster.claimNode({ id: node.id, claim: job, ttl: '10m' });
    console.log(`Running ${job} on ${node.name}`);
    await sleep(200);
    await muster.releaseClaim({ id: node.id, claim: job });
  }
}

async function main() {
  const muster = createClient({ url: process.env.MUSTER_URL, token: process.env.MUSTER_TOKEN });
  // The ttl, too, bounds the bill after a crash.
  const request = await muster.scale({ pool, count: jobs.length, ttl: '1h' });
  if (request.limitedBy) console.log(`Got ${request.granted} of ${request.requested} nodes: ${request.limitedBy}`);
  try {
    const { nodes } = await muster.waitForNodes(request, { timeoutMs: 15 * 60_000 });
    await Promise.all(nodes.map((node) => work(muster, node)));
  } finally {
    // A lost node may have been replaced since, so ask which nodes the request has now.
    const { nodes } = await muster.getRequest({ id: request.id });
    await Promise.all(nodes.map(({ id }) => muster.deleteNode({ id })));
  }
}

try {
  await main();
} catch (error) {
  if (!(error instanceof ClientError)) throw error;
  console.error(`${error.code}: ${error.message}`);
  process.exitCode = 1;
}
