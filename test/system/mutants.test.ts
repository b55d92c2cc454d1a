import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { text } from 'node:stream/consumers';
import { build, type Plugin } from 'esbuild';
import { expect, it } from 'vitest';

/** What is broken, the file, the code and what replaces it, and the complaint that the simulation must make. */
const MUTANTS: [string, string, string, string, RegExp][] = [
  [
    'pending nodes are not counted',
    'fleet/admission.ts',
    'allocate(state.caps, state.usage,',
    "allocate(state.caps, state.usage.filter((row) => row.bucket !== 'booting'),",
    /Promise 1:/,
  ],
  [
    'a retry has a fresh key',
    'reconcile/launch/attempt.ts',
    'send(site, request, repeat.sendBy)',
    "send(site, { ...request, key: core.random.bytes(8).toString('hex') }, repeat.sendBy)",
    /Promise 2:/,
  ],
  [
    'an unknown outcome is taken for a refusal',
    'reconcile/launch/attempt.ts',
    "outcome.shortfall?.kind !== 'unknown'",
    'true',
    /Promises 1 to 3:/,
  ],
  [
    'a slot is freed when deletion starts',
    'reconcile/terminate.ts',
    "answers.get(ref) === 'gone'",
    "typeof answers.get(ref) === 'string'",
    /Promises 1 to 3:/,
  ],
  [
    'a missing listing is trusted',
    'reconcile/observe/evidence.ts',
    'answers.get(node.ref as string);',
    "listed.get(node.instanceId) ?? { state: 'gone' };",
    /Promise 4:/,
  ],
  [
    'an answer comes before the commit',
    'ledger/ledger.ts',
    'const values = await writes[0].fn(tx, items);',
    'const values = await writes[0].fn(tx, items); writes[0].resolve(values[0]);',
    /Promise 5:/,
  ],
  [
    'a launch is stored in clear',
    'reconcile/launch/seal.ts',
    'active.box.seal(id, request, random)',
    'JSON.stringify(request)',
    /Promise 6:/,
  ],
  [
    'a drain ignores claims',
    'reconcile/drain.ts',
    "node.claims || awaited === 'idle'",
    "awaited === 'idle'",
    /Promise 7:/,
  ],
  [
    'a drain trusts an old idle report',
    'fleet/busy.ts',
    'node.busy || node.drainIdle !== node.drain',
    'node.busy',
    /Promise 7:/,
  ],
  ['a drain times out early', 'reconcile/drain.ts', 'duty.due(since + drainTimeout,', 'duty.due(since,', /Promise 7:/],
  ['GPUs are not capped', 'fleet/caps.ts', "'gpus', maxGpus)", "'gpus', undefined)", /Promise 1: \S+maxGpus/],
  [
    'fallback passes no money cap',
    'reconcile/launch/fallback.ts',
    'allocate(state.caps,',
    "allocate(state.caps.filter((cap) => cap.unit !== 'cost'),",
    /Promise 1: \S+maxCostPerHour/,
  ],
  [
    'any node falls back to spot',
    'reconcile/launch/fallback.ts',
    'sample[0]?.onDemandOnly === 1',
    'false',
    /not preemptible/,
  ],
  ['young nodes are rolled', 'reconcile/drift.ts', 'now - maxAge;', 'now - maxAge / 2;', /maxAge:/],
  ['a roll ignores its budget', 'reconcile/drift.ts', 'budgetOf(pool, size);', 'size;', /Budget:/],
  ["another ledger's instances are swept", 'reconcile/sweep.ts', "orphan.kind === 'stray'", 'true', /Promise 8:/],
  [
    'there is no fencing',
    'reconcile/leases.ts',
    'lease?.holder !== this.#holder || lease.epoch !== epoch',
    'false',
    /Fencing:/,
  ],
];

/** Where the search starts for the mutants that few seeds catch. If that seed no longer does, it only takes longer. */
const FIRST_SEEDS: Record<string, number> = {
  'an answer comes before the commit': 156,
  'a drain trusts an old idle report': 143,
  'a drain times out early': 67,
  'fallback passes no money cap': 433,
  'any node falls back to spot': 238,
};

/** The simulation as one file, with one piece of the source replaced. */
async function buildMutant(file: string, code: string, mutation: string) {
  const path = resolve('src', file);
  const source = readFileSync(path, 'utf8');
  expect(source.split(code), `${file} should hold this code once`).toHaveLength(2);
  const mutate: Plugin = {
    name: 'mutate',
    setup: ({ onLoad }) =>
      onLoad({ filter: /\.ts$/ }, (module) =>
        module.path === path ? { contents: source.replace(code, mutation), loader: 'ts' } : undefined,
      ),
  };
  // As deep as the compiled source, so that it finds the templates.
  const outfile = join(process.env.MUSTER_TEST_BUILD as string, 'mutant', 'run.js');
  const entryPoints = ['test/simulation/run.ts'];
  await build({
    entryPoints,
    outfile,
    bundle: true,
    platform: 'node',
    format: 'esm',
    packages: 'external',
    plugins: [mutate],
    logLevel: 'error',
  });
  return outfile;
}

it.each(MUTANTS)('the simulation fails when %s', async (name, file, code, mutation, complaint) => {
  const args = [await buildMutant(file, code, mutation), '--seeds', '1000', '--from', String(FIRST_SEEDS[name] ?? 1)];
  const child = spawn(process.execPath, args, { stdio: ['ignore', 'ignore', 'pipe'] });
  const [output, [status]] = await Promise.all([text(child.stderr), once(child, 'close')]);
  expect([status, output]).toEqual([1, expect.stringMatching(complaint)]);
  expect(output).toMatch(/^Seed \d+ failed/);
});
