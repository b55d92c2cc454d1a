import type { Machine } from '../../../config/types.js';
import { failedCheck, ifAllowed, unchecked } from '../../kit/probes.js';
import type { Call } from '../../provider.js';
import type { GcpApi } from '../api.js';
import { builtInGpus, getType } from '../catalog.js';
import type { GcpSettings } from '../definition.js';
import { QUOTA_REMEDY } from '../errors.js';
import { regionOf } from '../request.js';
import type { MachineType } from '../sdk.js';
import { ifFound } from './machine.js';

/** What one VM takes, by quota. A and G types are counted only by their GPUs. */
function needsOf({ type: name, settings }: Machine<GcpSettings>, type: MachineType): [string, number][] {
  const series = name.split('-', 1).join().toUpperCase();
  const cpus = /^(E2|N1|F1|G1|CUSTOM)$/.test(series) ? 'CPUS' : `${series}_CPUS`;
  const builtIn = builtInGpus(type);
  const needs = (builtIn.length ? builtIn : (settings.accelerators ?? [])).map(({ type, count }): [string, number] => [
    `${type.replace('tesla-', '').replaceAll('-', '_').toUpperCase()}_GPUS`,
    count,
  ]);
  if (!builtIn.length) needs.push([cpus, type.guestCpus ?? 0]);
  if (settings.publicAddress) needs.push(['IN_USE_ADDRESSES', 1]);
  return [...needs, ['INSTANCES', 1]];
}

export async function checkQuota(
  api: GcpApi,
  machine: Machine<GcpSettings>,
  zone: string,
  call: Call,
): Promise<string> {
  const { market, settings } = machine;
  if (settings.reservation && !['none', 'any'].includes(settings.reservation)) {
    throw unchecked("A reservation has used its quota already, and Muster doesn't read what is left of it");
  }
  const type = await ifFound(getType(api, zone, machine.type, call), 'type');
  const place = { project: api.project, region: regionOf(zone) };
  const answer = api.send(call, 'read', (options) => api.regions.get(place, options));
  const [{ quotas }] = await ifAllowed(answer, 'compute.regions.get');
  const byMetric = new Map(quotas?.map((quota) => [String(quota.metric), quota]));
  let room = Number.POSITIVE_INFINITY;
  let unseen: string | undefined;
  for (const [standard, need] of needsOf(machine, type)) {
    // Spot and flex-start VMs use the standard quota until a preemptible one is granted.
    const preemptible = byMetric.get(`PREEMPTIBLE_${standard.endsWith('CPUS') ? 'CPUS' : standard}`);
    const quota =
      (market === 'spot' || settings.flexStart) && preemptible?.limit ? preemptible : byMetric.get(standard);
    if (!quota) unseen = standard;
    const { metric, limit = -1, usage } = quota ?? {};
    if (Number(limit) < 0) continue;
    const left = Number(limit) - Number(usage);
    if (left < need)
      throw failedCheck(`${metric} has ${left} of ${limit} left, and one VM needs ${need}`, QUOTA_REMEDY);
    room = Math.min(room, Math.floor(left / need));
  }
  if (unseen) throw unchecked(`The region doesn't report ${unseen}`, 'See Quotas under IAM & Admin');
  return `has room for ${Number.isFinite(room) ? room : 'any number'} more`;
}
