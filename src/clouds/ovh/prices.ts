import { z } from 'zod';
import { highest } from '../kit/catalog.js';
import type { Call } from '../provider.js';
import type { Ovh } from './client.js';

const UNIT = 1e8;

const addon = z.object({ planCode: z.string(), pricings: z.array(z.object({ price: z.number() })).catch([]) });
const catalog = z.object({ locale: z.object({ currencyCode: z.string() }), addons: z.array(addon) });

export interface Prices {
  currency: string;
  /** An hour before tax, by plan code. */
  byPlan: Map<string, number | undefined>;
}

export async function readPrices(ovh: Ovh, call: Call): Promise<Prices> {
  const { locale, addons } = catalog.parse(await ovh.priceList(call));
  const priceOf = ({ pricings }: z.output<typeof addon>): number | undefined =>
    highest(pricings.map(({ price }) => price / UNIT));
  return { currency: locale.currencyCode, byPlan: new Map(addons.map((each) => [each.planCode, priceOf(each)])) };
}
