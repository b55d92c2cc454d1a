import { mkdtempSync, readdirSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { build } from 'esbuild';

const ROOT = fileURLToPath(new URL('../..', import.meta.url));

/** Compiles the source once for all the processes that tests start. It stands beside dist/, to find the templates. */
export default async function setup() {
  const outdir = mkdtempSync(join(ROOT, '.test-build-'));
  const sources = readdirSync(join(ROOT, 'src'), { recursive: true, encoding: 'utf8' });
  const entryPoints = sources
    .filter((file) => file.endsWith('.ts') && !file.startsWith('ui'))
    .map((file) => join(ROOT, 'src', file));
  const remove = () => rmSync(outdir, { recursive: true, force: true });
  await build({ entryPoints, outdir, format: 'esm', target: 'node20' }).catch((error) => {
    remove();
    throw error;
  });
  process.env.MUSTER_TEST_BUILD = outdir;
  return remove;
}
