import { readFileSync } from 'node:fs';
import fc from 'fast-check';
import { expect, it } from 'vitest';
import { checkBootstrap } from '../../src/bootstrap/check.js';
import { ConfigError } from '../../src/config/faults.js';
import { FakeMuster } from '../fakes/node-protocol.js';
import { inputFor, Sandbox, type Setup } from '../support/bootstrap.js';

const TRICKY = [
  ...`'"\\&<>;|*#%: \t\r\n\x01\x7f\x81\x85é雪😀\u2028\ufeff\uffff`,
  '$(touch "$MUSTER_ROOT/injected")',
  '`touch "$MUSTER_ROOT/injected"`',
  `'; touch "$MUSTER_ROOT/injected"; '`,
  '\nMUSTER_PROGRAM\n',
  '\nEND\n',
  '\n---\n',
  '{{ x }}',
  '$&',
  '\\n',
  '-n',
];
const textOf = (units: string[]) => fc.string({ unit: fc.constantFrom(...units), maxLength: 12, size: 'max' });
const anyText = fc.oneof(
  textOf(TRICKY),
  textOf(TRICKY.filter((unit) => /^[\t\n -~]+$/.test(unit))),
  fc.string({ unit: 'binary' }).filter((text) => !text.includes('\0')),
);

/** Undefined if validation refuses it. */
function accepted(setup: Setup) {
  try {
    const input = inputFor(setup);
    return checkBootstrap(input.config, input.secrets).length ? undefined : input;
  } catch (error) {
    if (error instanceof ConfigError) return undefined;
    throw error;
  }
}

it.each([
  ['aws', 'inline'],
  ['gcp', 'join'],
])('brings any value to a node on %s in %s mode byte for byte, and runs none', async (cloud, mode) => {
  const values = fc.array(anyText, { minLength: 8, maxLength: 8 });
  const property = fc.asyncProperty(values, fc.uint8Array({ minLength: 1 }), async (texts, bytes) => {
    const muster = await FakeMuster.start();
    muster.credentials = { blob: Buffer.from(bytes) };
    const script = `#!/bin/cat\n${texts.join('')}`;
    const copies = texts.map((_, index) => `printf %s "$V${index}" >env${index}`);
    const input = accepted({
      cloud,
      url: muster.url,
      secrets: { BLOB: Buffer.from(bytes) },
      bootstrap: {
        mode,
        credentials: { blob: { env: 'BLOB' } },
        env: Object.fromEntries(texts.map((text, index) => [`V${index}`, text])),
        files: [
          ...texts.map((content, index) => ({ path: `/file${index}`, content })),
          { path: '/source', source: { env: 'BLOB' } },
        ],
        steps: [
          { name: 'copy', run: [...copies, 'cp "$MUSTER_CREDENTIALS/blob" blob'].join('\n') },
          { name: 'show', run: script },
        ],
      },
    });
    if (!input) throw new Error('Validation refused ordinary text');
    const node = new Sandbox();
    const run = node.run(input);
    if (mode === 'join') await muster.beat({ status: 'ready' });
    else expect(await run).toBe(0);
    node.signal('SIGKILL');
    for (const [index, text] of texts.entries()) {
      expect([node.read(`env${index}`), node.read(`file${index}`)]).toEqual([text, text]);
    }
    expect(node.read('var/lib/muster-node/steps/0002')).toBe(input.pool.bootstrap.steps[1]?.run);
    for (const name of ['blob', 'source']) expect(readFileSync(node.path(name))).toEqual(Buffer.from(bytes));
    expect(node.has('injected')).toBe(false);
  });
  await fc.assert(property, { seed: 4, numRuns: 6, endOnFailure: true });
});

it('writes one six-field fstab line for any shared filesystem that is accepted', async () => {
  const word = fc.oneof(
    { weight: 6, arbitrary: fc.stringMatching(/^[a-zA-Z0-9=,_./:@-]{1,12}$/) },
    { weight: 1, arbitrary: anyText },
  );
  const filesystem = fc.record({ uri: word, type: word, opts: word, destination: word.map((path) => `/mnt/${path}`) });
  const property = fc.asyncProperty(filesystem, async (sharedFs) => {
    const input = accepted({ bootstrap: { mode: 'inline' }, provisioner: { sharedFs } });
    fc.pre(input?.machine.sharedFs !== undefined);
    const node = new Sandbox();
    expect(await node.run(input)).toBe(0);
    const { uri, type, opts } = sharedFs;
    const [line = '', ...rest] = node.read('etc/fstab').split('\n');
    expect(rest).toEqual(['']);
    expect(line.split(/\s/)).toEqual([uri, input.machine.sharedFs?.destination, type, opts, '0', '0']);
  });
  await fc.assert(property, { seed: 4, numRuns: 15 });
});
