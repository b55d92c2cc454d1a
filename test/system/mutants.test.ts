import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { cpSync, mkdtempSync, readFileSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { text } from 'node:stream/consumers';
import { afterAll, beforeAll, expect, it } from 'vitest';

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
    'const value = await write.fn(tx);',
    'const value = await write.fn(tx); write.resolve(value);',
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
  ["another ledger's instances are swept", 'reconcile/sweep.ts', "orphan.kind === 'stray'", 'true', /Promise 8:/],
  [
    'there is no fencing',
    'reconcile/leases.ts',
    'lease?.holder !== this.#holder || lease.epoch !== epoch',
    'false',
    /Fencing:/,
  ],
];

const copy = mkdtempSync(join(tmpdir(), 'muster-mutant-'));

beforeAll(() => {
  for (const part of ['src', 'test', 'templates', 'package.json']) cpSync(part, join(copy, part), { recursive: true });
  symlinkSync(resolve('node_modules'), join(copy, 'node_modules'));
});
afterAll(() => rmSync(copy, { recursive: true, force: true }));

it.each(MUTANTS)('the simulation fails when %s', async (_, file, code, mutation, complaint) => {
  const path = join(copy, 'src', file);
  const source = readFileSync(path, 'utf8');
  expect(source.split(code), `${file} should hold this code once`).toHaveLength(2);
  writeFileSync(path, source.replace(code, mutation));
  const args = ['--import', 'tsx', 'test/simulation/run.ts', '--seeds', '200'];
  const child = spawn(process.execPath, args, { cwd: copy, stdio: ['ignore', 'ignore', 'pipe'] });
  const [output, [status]] = await Promise.all([text(child.stderr), once(child, 'close')]);
  writeFileSync(path, source);
  expect([status, output]).toEqual([1, expect.stringMatching(complaint)]);
  expect(output).toMatch(/^Seed \d+ failed/);
});
