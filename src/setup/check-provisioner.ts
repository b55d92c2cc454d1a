import { withCall } from '../clouds/call.js';
import { loadProvider } from '../clouds/definition.js';
import { asCloudError, type ErrorClass } from '../clouds/errors.js';
import { Limiter } from '../clouds/limiter.js';
import type { Call, Check, Provider } from '../clouds/provider.js';
import { stateDirOf } from '../config/state-files.js';
import type { Machine, Provisioner } from '../config/types.js';
import type { Clock } from '../runtime/clock.js';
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
  const pacing = { clock, limiter: new Limiter(clock, provisioner.rateLimits), timeout: config.timing.callTimeout };
  let provider: Provider | undefined;
  try {
    const context = { cluster: config.cluster, provisioner, secrets, clock, stateDir: stateDirOf(config) };
    const loaded = await loadProvider(context);
    provider = loaded;
    const checks = await withCall(pacing, {}, (call) => loaded.check?.(machines, call) ?? checkListing(loaded, call));
    return checks.map((check) => (check.ok || check.remedy ? check : { ...check, remedy: REMEDIES.invalid }));
  } catch (error) {
    const { kind, message, advice } = asCloudError(error);
    return [{ name: 'access', ok: false, detail: message, remedy: advice.remedy ?? REMEDIES[kind] }];
  } finally {
    await provider?.close?.();
  }
}
