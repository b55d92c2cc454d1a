import { mountsOf } from './fstab.js';
import type { RenderInput } from './input.js';
import { renderScript } from './linux.js';
import { stepSettings } from './settings.js';
import { putCommand, shellQuote } from './shell.js';
import { template } from './templates.js';
import { renderForHost } from './windows/render.js';

const DOCKER_CONFIG = '/root/.docker/config.json';

function renderForLinux(input: RenderInput): string {
  const { files, ecrRegistries, teardown } = input.pool.bootstrap;
  const keep = (command: string, paths: string[]): string[] =>
    paths.map((path, index) => `${command} ${String(index + 1).padStart(4, '0')} ${shellQuote(path)}`);
  const preamble = [
    '(',
    template('ssh/keep.sh'),
    ...keep('keep_file', [...files.map(({ path }) => path), ...(ecrRegistries.length ? [DOCKER_CONFIG] : [])]),
    ...keep(
      'keep_mount',
      mountsOf(input.machine).map(({ destination }) => destination),
    ),
    ...stepSettings('steps', teardown).flatMap(([path, value]) =>
      value === undefined ? [] : [putCommand(path, value, input.masked)],
    ),
    'sync -f .',
    ') </dev/null',
    // Testing the subshell itself would turn `set -e` off inside it.
    'case $? in 0) ;; *) exit 1 ;; esac',
  ];
  return renderScript(input).replace(/^(#.*\n)+/, (comments) => `${comments}${preamble.join('\n')}\n`);
}

/** The usual bootstrap, and what it takes to undo it. */
export function renderForOwnHost(input: RenderInput): string {
  const { os, bootstrap } = input.pool;
  return os === 'linux' ? renderForLinux(input) : renderForHost(input, stepSettings('teardown', bootstrap.teardown));
}
