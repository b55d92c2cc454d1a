import { setTimeout as sleep } from 'node:timers/promises';

/** Polls until `probe` gives a truthy value, and returns it. A throw counts as "not yet". */
export async function waitFor<T>(what: string, probe: () => T | Promise<T>, timeoutMs = 90_000) {
  const deadline = Date.now() + timeoutMs;
  let cause: unknown;
  for (let pause = 20; Date.now() < deadline; pause = Math.min(pause * 1.5, 250)) {
    try {
      const value = await probe();
      if (value) return value as Exclude<T, false | null | undefined>;
      cause = undefined;
    } catch (error) {
      cause = error;
    }
    await sleep(pause);
  }
  throw new Error(`Timed out waiting for ${what}`, { cause });
}
