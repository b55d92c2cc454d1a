// GCP prices parts, not types, and only the text of a SKU's description says which part it is.
import { z } from 'zod';
import type { Market } from '../../model/states.js';
import { highest } from '../kit/catalog.js';
import type { Call } from '../provider.js';
import type { GcpApi } from './api.js';
import type { MachineType } from './sdk.js';

const COMPUTE_SKUS = '/v1/services/6F81-5844-456A/skus';
const HOURS_A_MONTH = 730;
const LOCAL_SSD_GIB = 375;
const MARKETS: Record<string, Market> = { OnDemand: 'on-demand', Preemptible: 'spot' };
/** The series that a description calls by another name. */
const SERIES: Record<string, string> = {
  'Compute optimized': 'c2',
  'Memory-optimized': 'm1',
  A3Plus: 'a3-megagpu',
  A3Ultra: 'a3-ultragpu',
};
/** The vCPUs that a shared-core type is billed for. */
const SHARED_CORES: Record<string, number> = { 'e2-micro': 0.25, 'e2-small': 0.5, 'e2-medium': 1 };

const money = z.object({ currencyCode: z.string(), units: z.coerce.number().default(0), nanos: z.number().default(0) });
const rates = z.object({ tieredRates: z.array(z.object({ unitPrice: money })).default([]) });
const page = z.object({
  nextPageToken: z.string().optional(),
  skus: z.array(
    z.object({
      description: z.string(),
      category: z.object({ usageType: z.string().default('') }),
      serviceRegions: z.array(z.string()).default([]),
      pricingInfo: z.array(z.object({ pricingExpression: rates })).default([]),
    }),
  ),
});

/** US dollars an hour, by `region market part`. */
export type Rates = Map<string, number | undefined>;

/** The same for `Nvidia H100 80GB Mega` and `nvidia-h100-mega-80gb`. */
function gpuPart(name: string): string {
  const words = name.toLowerCase().replace('plus', 'mega').split(/[ -]/);
  return ['gpu', ...words.filter((word) => word !== 'nvidia' && word !== 'tesla').sort()].join(' ');
}

/** The forms are strict, so that custom, sole-tenant, reserved and premium SKUs match none. */
function partOf(description: string): string | undefined {
  const text = description.replace(/^Spot Preemptible | attached to Spot Preemptible VMs/, '');
  if (/^SSD backed Local Storage( in .*)?$/.test(text)) return 'ssd';
  const gpu = /^(Nvidia .+) GPU running in /i.exec(text)?.[1];
  if (gpu) return gpuPart(gpu);
  const form =
    /^(Compute optimized|Memory-optimized|[A-Z]\d\w*)(?: AMD| Arm| Predefined| Memory-optimized)?(?: Instance)? (Core|Ram) running in /;
  const [, series, part] = form.exec(text) ?? [];
  return series && `${SERIES[series] ?? series.toLowerCase()} ${part}`;
}

/** The list can't be asked for one region. */
export async function readRates(api: GcpApi, regions: readonly string[], call: Call): Promise<Rates> {
  const found: Rates = new Map();
  let pageToken = '';
  do {
    const query = new URLSearchParams({ currencyCode: 'USD', pageSize: '5000', pageToken });
    const { skus, nextPageToken = '' } = page.parse(await api.billing(`${COMPUTE_SKUS}?${query}`, call));
    for (const { description, category, serviceRegions, pricingInfo } of skus) {
      const here = serviceRegions.filter((region) => regions.includes(region));
      const [market, part] = [MARKETS[category.usageType], here.length ? partOf(description) : undefined];
      const price = pricingInfo[0]?.pricingExpression.tieredRates.at(-1)?.unitPrice;
      if (!market || !part || price?.currencyCode !== 'USD') continue;
      const rate = (price.units + price.nanos / 1e9) / (part === 'ssd' ? HOURS_A_MONTH : 1);
      for (const key of here.map((region) => `${region} ${market} ${part}`))
        found.set(key, highest([found.get(key), rate]));
    }
    pageToken = nextPageToken;
  } while (pageToken);
  return found;
}

/** Undefined unless every part has a rate. */
export function priceOf(
  { name, guestCpus, memoryMb, bundledLocalSsds }: MachineType,
  gpus: readonly { type: string; count: number }[],
  rateOf: (part: string) => number | undefined,
): number | undefined {
  const type = name ?? '';
  const disks = bundledLocalSsds?.partitionCount ?? 0;
  // Custom types have rates of their own, and so have the local disks of Z3 and of the fourth generation.
  if (/custom|^z3-/.test(type) || (disks ? /^\w4/.test(type) : type.includes('-lssd'))) return undefined;
  const series = /^a3-(mega|ultra)gpu|^[^-]+/.exec(type)?.[0];
  const parts: [string, number][] = [
    [`${series} Core`, SHARED_CORES[type] ?? guestCpus ?? Number.NaN],
    [`${series} Ram`, (memoryMb ?? Number.NaN) / 1024],
    ...gpus.map(({ type: model, count }): [string, number] => [gpuPart(model), count]),
    ['ssd', disks * LOCAL_SSD_GIB],
  ];
  const sum = parts.reduce(
    (total, [part, amount]) => total + (amount === 0 ? 0 : amount * (rateOf(part) ?? Number.NaN)),
    0,
  );
  return Number.isNaN(sum) ? undefined : Math.round(sum * 1e6) / 1e6;
}
