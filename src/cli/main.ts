import { runCli } from './program.js';

// A reader that has seen enough, such as `head`, is no failure. Nor must losing stderr stop the work.
const readerGone = new AbortController();
process.stdout.on('error', (error: NodeJS.ErrnoException) => {
  if (error.code === 'EPIPE') return readerGone.abort();
  process.stderr.write(`muster: can't write the output: ${error.message}\n`);
  process.exitCode = 1;
  readerGone.abort();
});
process.stderr.on('error', () => {});

const code = await runCli(process.argv.slice(2), {
  stdin: () => process.stdin,
  stdout: process.stdout,
  stderr: process.stderr,
  env: process.env,
  cwd: process.cwd(),
  readerGone: readerGone.signal,
});
if (code !== 0) process.exitCode = code;
