import type { Machine } from '../../config/types.js';
import { asCloudError, CloudError } from '../errors.js';
import type { Check } from '../provider.js';
import { eachRef } from './calls.js';

const CHECK_FAILED = 'CheckFailed';
const UNCHECKED = 'Unchecked';

/** By the name of its check. A probe says what it found, or throws. */
export type Probes = Map<string, () => Promise<string>>;

/** For a check's name. Machines of different pools may share a key, and differ in their settings. */
export function nameAmong<Settings>(machines: Machine<Settings>[], machine: Machine<Settings>): string {
  const twins = machines.filter(({ key }) => key === machine.key);
  return twins.length > 1 ? `${machine.key} (${twins.indexOf(machine) + 1} of ${twins.length})` : machine.key;
}

/** What a probe throws when the cloud answers, and the answer is wrong. */
export function failedCheck(message: string, remedy: string): CloudError {
  return new CloudError('invalid', CHECK_FAILED, message, { remedy });
}

/** What a probe throws when it can't tell. That fails nothing, and is not shown as a pass. */
export function unchecked(reason: string, remedy?: string): CloudError {
  return new CloudError('unknown', UNCHECKED, reason, { remedy });
}

/** For a read that only `doctor` makes: being denied it says nothing about a launch. */
export function ifAllowed<T>(answer: Promise<T>, permission: string): Promise<T> {
  return answer.catch((error: unknown) => {
    if (asCloudError(error).kind !== 'auth') throw error;
    throw unchecked(`These credentials lack ${permission}`, 'Grant it to have this checked. A launch does not need it');
  });
}

/** Stops if the first probe fails, since the rest would only repeat its error. */
export async function runProbes(probes: Probes): Promise<Check[]> {
  async function run(name: string): Promise<Check> {
    try {
      return { name, ok: true, detail: (await probes.get(name)?.()) ?? '' };
    } catch (thrown) {
      const { code, message, advice } = asCloudError(thrown);
      if (code === UNCHECKED) return { name, ok: true, unchecked: true, detail: message, remedy: advice.remedy };
      const detail = code === CHECK_FAILED || message.includes(code) ? message : `${code}: ${message}`;
      return { name, ok: false, detail, remedy: advice.remedy };
    }
  }
  const [first, ...rest] = probes.keys();
  if (first === undefined) return [];
  const access = await run(first);
  if (!access.ok) return [access];
  const checks = await eachRef(rest, run);
  return [access, ...rest.flatMap((name) => checks.get(name) ?? [])];
}
