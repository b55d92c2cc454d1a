import { mountsOf } from './fstab.js';
import type { RenderInput } from './input.js';
import { renderScript } from './linux.js';
import { nodeSettings, type Setting } from './settings.js';
import { putCommand, shellQuote } from './shell.js';
import { template } from './templates.js';
import { renderForHost } from './windows/render.js';

const DOCKER_CONFIG = '/root/.docker/config.json';

/** The teardown steps, stored in `folder` as a boot's steps are. */
function teardownSettings(input: RenderInput, folder: string): Setting[] {
  const { pool, machine } = input;
  const asSteps = nodeSettings({
    ...input,
    pool: { ...pool, bootstrap: { ...pool.bootstrap, steps: pool.bootstrap.teardown } },
    machine: { ...machine, provisioner: { ...machine.provisioner, steps: [] } },
  });
  return asSteps.flatMap(([path, value]): Setting[] =>
    path.startsWith('steps/') ? [[path.replace('steps', folder), value]] : [],
  );
}

function renderForLinux(input: RenderInput): string {
  const { files, ecrRegistries } = input.pool.bootstrap;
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
    ...teardownSettings(input, 'steps').flatMap(([path, value]) =>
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
  return input.pool.os === 'linux' ? renderForLinux(input) : renderForHost(input, teardownSettings(input, 'teardown'));
}
