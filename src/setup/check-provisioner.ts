import { withCall } from '../clouds/call.js';
import { loadProvider } from '../clouds/definition.js';
import { asCloudError, type ErrorClass } from '../clouds/errors.js';
import { Limiter } from '../clouds/limiter.js';
import type { Call, Check, Provider } from '../clouds/provider.js';
import { stateDirOf } from '../config/state-files.js';
import type { Budget, Config, Machine, Pool, Provisioner } from '../config/types.js';
import { type KeptRow, type Wanted, wantedOf } from '../fleet/catalogs.js';
import { expandMachine, LACK_REMEDIES, type Priced } from '../fleet/offerings.js';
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

/** What one market of one entry yields. */
interface Yield {
  pool: Pool;
  machine: Machine;
  priced: Priced[];
}

async function readCatalogs(wanted: Wanted[], provider: Provider, call: Call): Promise<KeptRow[]> {
  const rows: KeptRow[] = [];
  for (const { id, query } of wanted) {
    const catalog = (await provider.catalog?.(query, call)) ?? { types: [] };
    rows.push({ id, digest: '', catalog, named: query.named, whole: query.searches });
  }
  return rows;
}

/** A requirement is checked on the type that it would buy first, in the zones that sell it. */
function sampleOf({ priced: [first] }: Yield): Machine | [] {
  if (!first || first.lack) return [];
  const { machine, offerings } = first;
  const { zonesKey = '' } = machine.provisioner.cloud;
  const settings = machine.settings as Record<string, unknown>;
  if (!machine.require || !settings[zonesKey]) return machine;
  return { ...machine, settings: { ...settings, [zonesKey]: offerings.map(({ zone }) => zone) } };
}

function moneyCapsUnder(path: string, limits: { maxCostPerHour?: number; budget?: Budget }): string[] {
  return (['maxCostPerHour', 'budget'] as const).flatMap((key) => (limits[key] === undefined ? [] : `${path}.${key}`));
}

/** A cap on money admits no machine whose price is unknown. */
function checkYield({ limits, teams }: Config, { pool, machine, priced }: Yield): Check[] {
  const [{ lack, type, spec }] = priced as [Priced];
  const place = `${machine.key} in ${pool.name}`;
  if (lack)
    return [{ name: `offerings of ${place}`, ok: false, detail: lack.message, remedy: LACK_REMEDIES[lack.code] }];
  const types = new Set(priced.map((each) => each.type)).size;
  const detail = `${types} type(s) meet the requirement. The first, ${type}, is the one that is checked`;
  const checks: Check[] = machine.require ? [{ name: `offerings of ${place}`, ok: true, detail }] : [];
  const [cap] = [...moneyCapsUnder(`pools.${pool.name}`, pool), ...moneyCapsUnder('limits', limits)];
  const teamCaps = [...teams].flatMap(([team, own]) => moneyCapsUnder(`teams.${team}`, own));
  if (!cap && !teamCaps.length) return checks;

  const name = `price of ${place}`;
  if (spec.costPerHour !== undefined) return [...checks, { name, ok: true, detail: `${spec.costPerHour} an hour` }];
  const remedy = machine.require
    ? "Let Muster read the cloud's prices in US dollars, or name types and set their costPerHour"
    : "Set the machine's costPerHour, or let Muster read the cloud's prices";
  if (cap) return [...checks, { name, ok: false, detail: `It has no price, so ${cap} admits none of it`, remedy }];
  // Other callers can still have it, and these teams may never ask for it.
  const warning = `Warning: It has no price, so none of it is granted under ${teamCaps.join(', ')}`;
  return [...checks, { name, ok: true, detail: warning, remedy }];
}

/** Asks the cloud about one provisioner and its machines. It only reads. */
export async function checkProvisioner(
  { config, secrets }: LoadedConfig,
  provisioner: Provisioner,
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
    const wanted = wantedOf(config, provisioner.name);
    let rows: KeptRow[] = [];
    const unread = await attempt('catalog', async (call) => {
      rows = await readCatalogs(wanted, provider, call);
      return [];
    });
    const yields = wanted
      .flatMap(({ entries }) => entries)
      .map(({ pool, machine }): Yield => ({ pool, machine, priced: expandMachine(pool, machine, rows) }));
    const machines = yields.flatMap(sampleOf);
    const checks = await attempt('access', (call) => provider.check?.(machines, call) ?? checkListing(provider, call));
    // Without access, the rest would only repeat its error.
    if (checks.some(({ ok }) => ok)) {
      if (provider.check) checks.push(...(await attempt('listing', (call) => checkListing(provider, call))));
      checks.push(...(unread.length ? unread : yields.flatMap((each) => checkYield(config, each))));
    }
    return checks.map((check) => (check.ok || check.remedy ? check : { ...check, remedy: REMEDIES.invalid }));
  } finally {
    await provider.close?.();
  }
}
