// Writes a release's fixtures from a built checkout of it: see CONTRIBUTING.md.
import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join, resolve } from 'node:path';

const root = resolve(process.argv[2] ?? '.');
process.env.MUSTER_TEST_BUILD = join(root, 'dist');
const { readSurface } = await import('./surface.js');

const { version } = JSON.parse(readFileSync(join(root, 'package.json'), 'utf8'));
const folder = join(import.meta.dirname, '../../fixtures/releases', version);
const surface = await readSurface(root);
mkdirSync(folder, { recursive: true });
for (const [part, content] of Object.entries(surface)) {
  // `wx` refuses to overwrite what a release has promised.
  writeFileSync(join(folder, `${part}.json`), `${JSON.stringify(content)}\n`, { flag: 'wx' });
}
console.log(`Wrote ${folder}`);
