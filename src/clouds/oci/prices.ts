import { z } from 'zod';
import { readPriceList } from '../kit/catalog.js';
import type { Call } from '../provider.js';
import { baseOf } from './endpoint.js';

const HOST = 'https://apexapps.oracle.com';
const PRODUCTS = '/pls/apex/cetools/api/v1/products/?currencyCode=USD';

/** The part numbers of an hour of one OCPU, one GB and one GPU. A part that is left out is included in the others. */
type Parts = Partial<Record<'ocpu' | 'gib' | 'gpu', string>>;

/** The list names no shapes, and its own names are spelt unevenly. */
const PARTS: [shapes: RegExp, Parts][] = [
  [/\.Standard\.E2\.\d+$/, { ocpu: 'B90425' }],
  [/\.Standard\.E3\./, { ocpu: 'B92306', gib: 'B92307' }],
  [/\.Standard\.E4\./, { ocpu: 'B93113', gib: 'B93114' }],
  [/\.Standard\.E5\./, { ocpu: 'B97384', gib: 'B97385' }],
  [/\.Standard\.E6\.(Flex|\d+)$/, { ocpu: 'B111129', gib: 'B111130' }],
  [/\.Standard\.A1\./, { ocpu: 'B93297', gib: 'B93298' }],
  [/\.Standard\.A2\./, { ocpu: 'B109529', gib: 'B109530' }],
  [/\.Standard3\./, { ocpu: 'B94176', gib: 'B94177' }],
  [/\.Optimized3\./, { ocpu: 'B93311', gib: 'B93312' }],
  [/^VM\.Standard2\./, { ocpu: 'B88514' }],
  [/\.GPU\.A10\./, { gpu: 'B95909' }],
  [/\.GPU\.A100-v2\./, { gpu: 'B95907' }],
  [/\.GPU\.H100\./, { gpu: 'B98415' }],
  [/\.GPU\.H200\./, { gpu: 'B110519' }],
  [/\.GPU\.L40S\./, { gpu: 'B109479' }],
  [/\.GPU\.MI300X\./, { gpu: 'B109485' }],
];

const tier = z.object({ model: z.string(), value: z.number(), rangeMin: z.number().nullish() });
const localized = z.object({ currencyCode: z.string(), prices: z.array(tier).default([]) });
const products = z.object({
  items: z.array(z.object({ partNumber: z.string(), currencyCodeLocalizations: z.array(localized).catch([]) })),
});

/** US dollars, by part number. They are the same in every region. */
export async function readPrices(endpoint: string | undefined, call: Call): Promise<Map<string, number>> {
  const { items } = products.parse(await readPriceList((endpoint ? baseOf(endpoint) : HOST) + PRODUCTS, call));
  const prices = new Map<string, number>();
  for (const { partNumber, currencyCodeLocalizations } of items) {
    const tiers = currencyCodeLocalizations.find(({ currencyCode }) => currencyCode === 'USD')?.prices ?? [];
    // The first hours of some parts are free.
    const [last] = tiers
      .filter(({ model }) => model === 'PAY_AS_YOU_GO')
      .sort((a, b) => (b.rangeMin ?? 0) - (a.rangeMin ?? 0));
    if (last?.value) prices.set(partNumber, last.value);
  }
  return prices;
}

/** Undefined unless every part of the shape has a price. */
export function ratesOf(shape: string, prices: ReadonlyMap<string, number>): Record<keyof Parts, number> | undefined {
  const parts = PARTS.find(([shapes]) => shapes.test(shape))?.[1];
  if (!parts || Object.values(parts).some((part) => !prices.has(part))) return undefined;
  const rate = (part = ''): number => prices.get(part) ?? 0;
  return { ocpu: rate(parts.ocpu), gib: rate(parts.gib), gpu: rate(parts.gpu) };
}
