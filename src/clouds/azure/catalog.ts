import type { ResourceSku } from '@azure/arm-compute';
import type { Machine } from '../../config/types.js';
import { Cache } from '../kit/cache.js';
import { isThrottle } from '../kit/calls.js';
import type { Call, CatalogEntry } from '../provider.js';
import type { Azure } from './client.js';
import type { AzureSettings } from './settings.js';

const HOUR_MS = 3_600_000;
const PRICES = 'https://prices.azure.com';

interface Price {
  retailPrice: number;
  productName: string;
  skuName: string;
  unitOfMeasure: string;
}

/** One size has rows for Linux and Windows, for spot and the retired low priority, and for Cloud Services. */
function priceOf(rows: Price[], { market, settings }: Machine<AzureSettings>): number | undefined {
  const windows = /windows/i.test(settings.image);
  const prices = rows
    .filter(({ productName, skuName }) => !/Low Priority|Cloud ?Services/i.test(`${productName} ${skuName}`))
    .filter(({ productName }) => /\bWin(dows)?\b/i.test(productName) === windows)
    .filter(({ skuName }) => skuName.endsWith(' Spot') === (market === 'spot'))
    .filter(({ unitOfMeasure, retailPrice }) => unitOfMeasure === '1 Hour' && retailPrice > 0);
  return prices.length ? Math.max(...prices.map(({ retailPrice }) => retailPrice)) : undefined;
}

export function capabilityOf({ capabilities = [] }: ResourceSku, name: string): string | undefined {
  return capabilities.find((capability) => capability.name === name)?.value;
}

function shapeOf(size: ResourceSku): CatalogEntry {
  const amount = (name: string): number | undefined => Number(capabilityOf(size, name)) || undefined;
  const gibibytes = amount('MemoryGB');
  return {
    // A constrained size, such as Standard_E8-2s_v5, has fewer CPUs than its `vCPUs` says.
    cpu: amount('vCPUsAvailable') ?? amount('vCPUs'),
    memory: gibibytes && Math.round(gibibytes * 1024),
    gpu: amount('GPUs') ?? 0,
    arch: capabilityOf(size, 'CpuArchitectureType') === 'Arm64' ? 'arm64' : 'amd64',
  };
}

export class Catalog {
  readonly #sizes: Cache<Map<string, ResourceSku>>;
  readonly #prices: Cache<Price[]>;

  constructor(private readonly azure: Azure) {
    this.#sizes = new Cache(azure.context.clock, () => 6 * HOUR_MS);
    this.#prices = new Cache(azure.context.clock, () => HOUR_MS);
  }

  async size(type: string, call: Call): Promise<ResourceSku | undefined> {
    return (await this.#sizes.get('', () => this.#fetchSizes(call))).get(type.toLowerCase());
  }

  /** For a launch, which can do without. A throttle soon passes, so it throws. */
  async sizeIfKnown(type: string, call: Call): Promise<ResourceSku | undefined> {
    return (await this.#sizes.tryGet('', () => this.#fetchSizes(call), isThrottle))?.get(type.toLowerCase());
  }

  async #fetchSizes(call: Call): Promise<Map<string, ResourceSku>> {
    const found = new Map<string, ResourceSku>();
    const filter = `location eq '${this.azure.settings.region}'`;
    for await (const sku of this.azure.compute(call, 'list').resourceSkus.list({ filter })) {
      if (sku.resourceType === 'virtualMachines' && sku.name) found.set(sku.name.toLowerCase(), sku);
    }
    return found;
  }

  async offer(machine: Machine<AzureSettings>, call: Call): Promise<CatalogEntry> {
    const size = await this.size(machine.type, call);
    if (!size?.name) return {};
    const { name } = size;
    const rows = await this.#prices.get(name, () => this.#fetchPrices(name, call)).catch(() => []);
    const costPerHour = priceOf(rows, machine);
    const disk = machine.settings.rootDisk?.size;
    return { ...shapeOf(size), ...(disk && { disk }), ...(costPerHour && { costPerHour }) };
  }

  async #fetchPrices(size: string, call: Call): Promise<Price[]> {
    const { endpoint = PRICES, settings } = this.azure;
    const filter = [
      "serviceName eq 'Virtual Machines'",
      "priceType eq 'Consumption'",
      `armRegionName eq '${settings.region}'`,
      `armSkuName eq '${size}'`,
    ].join(' and ');
    const rows: Price[] = [];
    let next: string | null = `${endpoint}/api/retail/prices?$filter=${encodeURIComponent(filter)}`;
    while (next) {
      const page: { Items: Price[]; NextPageLink: string | null } = await this.azure.download(next, call);
      rows.push(...page.Items);
      next = page.NextPageLink;
    }
    return rows;
  }
}
