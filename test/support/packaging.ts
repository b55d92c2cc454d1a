import { execFileSync } from 'node:child_process';
import { cpSync, existsSync, mkdirSync, mkdtempSync, readFileSync, symlinkSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { create } from 'tar';
import { expect } from 'vitest';
import { sh } from '../system/rig/shell.js';

export const CHECKOUT = fileURLToPath(new URL('../..', import.meta.url));

export const readJson = (...path: string[]) => JSON.parse(readFileSync(join(...path), 'utf8'));

export const scratchFolder = (name: string) => mkdtempSync(join(tmpdir(), `muster-${name}-`));

/** What a clone would hold if everything were committed. */
export function copySource(to: string) {
  const listing = ['ls-files', '-z', '--cached', '--others', '--exclude-standard'];
  for (const path of execFileSync('git', listing, { cwd: CHECKOUT, encoding: 'utf8' }).split('\0')) {
    if (path && existsSync(join(CHECKOUT, path))) cpSync(join(CHECKOUT, path), join(to, path));
  }
  return to;
}

/** A built copy that shares the checkout's node_modules. */
export async function buildCopy(to: string) {
  symlinkSync(join(CHECKOUT, 'node_modules'), join(copySource(to), 'node_modules'));
  await sh('cd "$1" && npm run build', to);
  return to;
}

/**
 * The variables under which an install takes the checkout's SQLite binary, as if it had downloaded it, and compiles
 * nothing: ssh2 goes without its optional parts, and anything else that needs a compiler fails.
 */
export function withoutCompiling(folder: string) {
  const cwd = join(CHECKOUT, 'node_modules/better-sqlite3');
  const { version } = readJson(cwd, 'package.json');
  const name = `better-sqlite3-v${version}-node-v${process.versions.modules}-${process.platform}-${process.arch}.tar.gz`;
  mkdirSync(folder);
  create({ cwd, file: join(folder, name), gzip: true, sync: true }, ['build/Release/better_sqlite3.node']);
  return { npm_config_better_sqlite3_local_prebuilds: folder, npm_config_prefer_offline: 'true', MAKE: 'false' };
}

/** `muster` runs the command line beside a service with a local pool `default`, and gives its standard output. */
export async function expectMainJob(muster: (...args: string[]) => Promise<string>) {
  await muster('scale', 'default', '--add', '3', '--wait');
  const { nodes } = JSON.parse(await muster('nodes', 'list', '-o', 'json'));
  expect(nodes).toMatchObject(Array(3).fill({ state: 'registered', provisioner: 'local' }));
}

/** `get` gives the body at a path, and throws on an error status. */
export async function expectDashboard(get: (path: string) => Promise<string>) {
  const assets = (await get('/')).match(/\/assets\/[\w.-]+/g) ?? [];
  expect(assets).toEqual(expect.arrayContaining([expect.stringMatching(/\.js$/), expect.stringMatching(/\.css$/)]));
  for (const asset of assets) expect(await get(asset)).not.toBe('');
}
