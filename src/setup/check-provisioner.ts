import { withCall } from '../clouds/call.js';
import { loadProvider } from '../clouds/definition.js';
import { asCloudError, type ErrorClass } from '../clouds/errors.js';
import { Limiter } from '../clouds/limiter.js';
import type { Call, Check, Provider } from '../clouds/provider.js';
import { stateDirOf } from '../config/state-files.js';
import type { Config, Machine, Provisioner } from '../config/types.js';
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

function failed(name: string, error: unknown): Check {
  const { kind, message, advice } = asCloudError(error);
  return { name, ok: false, detail: message, remedy: advice.remedy ?? REMEDIES[kind] };
}

/** The service lists all the time. For an adapter with no checks of its own, this also proves the credentials. */
async function checkListing(provider: Provider, call: Call): Promise<Check[]> {
  let count = 0;
  for await (const instance of provider.list(call)) count += Number(instance.state !== 'gone');
  return [{ name: 'listing', ok: true, detail: `Instances of this cluster: ${count}` }];
}

/** A cap on money admits no machine whose price is unknown. */
async function checkCatalog(config: Config, provider: Provider, machines: Machine[], call: Call): Promise<Check[]> {
  const offers = (await provider.catalog?.(machines, call)) ?? [];
  const listed = new Map(machines.map((machine, index) => [machine, offers[index]?.costPerHour]));
  return [...config.pools.values()].flatMap((pool) => {
    if (pool.maxCostPerHour === undefined && config.limits.maxCostPerHour === undefined) return [];
    const cap = `${pool.maxCostPerHour === undefined ? 'limits' : `pools.${pool.name}`}.maxCostPerHour`;
    return pool.machines
      .filter((machine) => listed.has(machine))
      .map((machine): Check => {
        const name = `price of ${machine.key} in ${pool.name}`;
        const price = machine.costPerHour ?? listed.get(machine);
        if (price !== undefined) return { name, ok: true, detail: `${price} an hour` };
        const remedy = "Set the machine's costPerHour, or let Muster read the cloud's prices";
        return { name, ok: false, detail: `It has no price, so ${cap} admits none of it`, remedy };
      });
  });
}

/** Asks the cloud about one provisioner and its machines. It only reads. */
export async function checkProvisioner(
  { config, secrets }: LoadedConfig,
  provisioner: Provisioner,
  machines: Machine[],
  clock: Clock,
): Promise<Check[]> {
  const pacing = { clock, limiter: new Limiter(clock, provisioner.rateLimits), timeout: config.timing.callTimeout };
  const attempt = (name: string, run: (call: Call) => Promise<Check[]>): Promise<Check[]> =>
    withCall(pacing, {}, run).catch((error: unknown) => [failed(name, error)]);
  let provider: Provider;
  try {
    provider = await loadProvider({
      cluster: config.cluster,
      provisioner,
      secrets,
      clock,
      stateDir: stateDirOf(config),
    });
  } catch (error) {
    return [failed('access', error)];
  }
  try {
    const checks = await attempt('access', (call) => provider.check?.(machines, call) ?? checkListing(provider, call));
    // Without access, the rest would only repeat its error.
    if (checks.some(({ ok }) => ok)) {
      if (provider.check) checks.push(...(await attempt('listing', (call) => checkListing(provider, call))));
      checks.push(...(await attempt('catalog', (call) => checkCatalog(config, provider, machines, call))));
    }
    return checks.map((check) => (check.ok || check.remedy ? check : { ...check, remedy: REMEDIES.invalid }));
  } finally {
    await provider.close?.();
  }
}
