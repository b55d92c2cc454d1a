import { asCloudError, type ErrorClass } from '../clouds/errors.js';
import type { Call, Check, Provider } from '../clouds/provider.js';
import { stateDirOf } from '../config/state-files.js';
import type { Machine, Provisioner } from '../config/types.js';
import type { Cancel, Clock } from '../runtime/clock.js';
import type { LoadedConfig } from '../service/muster.js';

const REMEDIES: Record<ErrorClass, string> = {
  auth: "Check the provisioner's auth, and what that identity is allowed to do",
  invalid: "Check the provisioner's settings against the cloud's console",
  capacity: 'Try another zone or instance type',
  quota: "Ask the cloud to raise the account's quota",
  throttled: 'The cloud is limiting requests: try again in a minute',
  unknown: "Check that this machine can reach the cloud's API, and the provisioner's endpoint if it has one",
};

/** For an adapter with no checks of its own, a listing at least proves the credentials. */
async function checkListing(provider: Provider, call: Call): Promise<Check[]> {
  let count = 0;
  for await (const instance of provider.list(call)) count += Number(instance.state !== 'gone');
  return [{ name: 'listing', ok: true, detail: `Instances of this cluster: ${count}` }];
}

/** Asks the cloud about one provisioner and its machines. It only reads. */
export async function checkProvisioner(
  { config, secrets }: LoadedConfig,
  provisioner: Provisioner,
  machines: Machine[],
  clock: Clock,
): Promise<Check[]> {
  const timers: Cancel[] = [];
  const call: Call = {
    async permit(): Promise<AbortSignal> {
      const deadline = new AbortController();
      timers.push(clock.after(config.timing.callTimeout, () => deadline.abort(new Error('No answer in time'))));
      return deadline.signal;
    },
  };
  let provider: Provider | undefined;
  try {
    const context = { cluster: config.cluster, provisioner, secrets, clock, stateDir: stateDirOf(config) };
    provider = await provisioner.cloud.load(context);
    const checks = (await provider.check?.(machines, call)) ?? [];
    if (checks.length === 0) return await checkListing(provider, call);
    return checks.map((check) => (check.ok || check.remedy ? check : { ...check, remedy: REMEDIES.invalid }));
  } catch (error) {
    const { kind, message, advice } = asCloudError(error);
    return [{ name: 'access', ok: false, detail: message, remedy: advice.remedy ?? REMEDIES[kind] }];
  } finally {
    for (const cancel of timers) cancel();
    await provider?.close?.();
  }
}
