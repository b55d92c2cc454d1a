import { spawn } from 'node:child_process';
import { once } from 'node:events';

/** Starts a program, and keeps all that it prints. */
export function launch(program: string, args: string[]) {
  const child = spawn(program, args, { stdio: ['ignore', 'pipe', 'pipe'] });
  const chunks: Buffer[] = [];
  for (const stream of [child.stdout, child.stderr]) stream.on('data', (chunk) => chunks.push(chunk));
  const exited = once(child, 'close').then(([code]) => code as number | null);
  return { child, exited, output: () => Buffer.concat(chunks).toString() };
}

/** Gives what a program printed, and throws if it fails. */
export async function run(program: string, args: string[]) {
  const { exited, output } = launch(program, args);
  const code = await exited;
  if (code !== 0) throw new Error(`${program} ${args.join(' ')} exited with ${code}:\n${output()}`);
  return output().trim();
}

export const sh = (script: string, ...args: string[]) => run('sh', ['-ec', script, 'sh', ...args]);

/**
 * Runs a command in the guest whose first process is `init`. A guest that shuts down stops and then kills all its
 * processes. nsenter would stop along with its child and never reap it, which hangs the guest, so a shell waits instead.
 */
export const runInGuest = (init: string | number, command: string[]) =>
  run('nsenter', ['--all', '--no-fork', '--target', String(init), 'sh', '-c', '"$@"; exit $?', 'sh', ...command]);
