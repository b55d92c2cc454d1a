import { systemClock as clock } from '../runtime/clock.js';
import type { Log } from '../runtime/log.js';

/** One Ctrl-C arrives twice under npm: from the terminal, and passed on. */
const ECHO_MS = 1000;
const PARENT_CHECK_MS = 250;

/** Aborts when the process is asked to stop. Being asked again ends it at once, which the ledger survives. */
export function watchForStop(env: NodeJS.ProcessEnv, log: Log): AbortController {
  const stop = new AbortController();
  let askedAt: number | undefined;

  function ask(cause: string): void {
    if (askedAt === undefined) {
      askedAt = clock.now();
      log.info({ cause }, 'Shutting down');
      stop.abort();
    } else if (clock.now() - askedAt > ECHO_MS) {
      log.warn({ cause }, 'Stopping at once. The next start settles the calls that were in flight');
      process.exit(1);
    }
  }

  process.on('SIGTERM', ask).on('SIGINT', ask);
  if (isRunByNpm(env)) {
    // npm signals only its shell, and some shells die of that without passing it on.
    const parent = process.ppid;
    let cancel = clock.after(PARENT_CHECK_MS, function check() {
      if (process.ppid === parent) cancel = clock.after(PARENT_CHECK_MS, check);
      else ask('npm has ended');
    });
    stop.signal.addEventListener('abort', () => cancel());
  }
  return stop;
}

/** Not merely below some npm script, which may mean to leave the service running. */
function isRunByNpm({ npm_lifecycle_script: script = '' }: NodeJS.ProcessEnv): boolean {
  return /^(node \S*|['"])?muster(\.js)?['"]?( [^&;|]*)?$/.test(script);
}
