import { type _InstanceType, DescribeSpotPriceHistoryCommand, type Image, type SpotPrice } from '@aws-sdk/client-ec2';
import { GetProductsCommand } from '@aws-sdk/client-pricing';
import type { Market } from '../../model/states.js';
import { Cache } from '../kit/cache.js';
import type { Call } from '../provider.js';
import type { Api } from './api.js';

const HOUR_MS = 3_600_000;

const LINUX = 'RunInstances';
const WINDOWS = 'RunInstances:0002';
const OWN_RED_HAT = 'RunInstances:00g0';

/** The licences that have spot prices of their own. */
const SPOT_PRODUCTS: Record<string, string> = {
  [LINUX]: 'Linux/UNIX',
  [WINDOWS]: 'Windows',
  'RunInstances:0010': 'Red Hat Enterprise Linux',
  'RunInstances:000g': 'SUSE Linux',
};

/** The code that an image's licences are billed under. Of an image that can't be read, only the name is known. */
export function licenceOf(image: Image | undefined, name: string): string {
  const code = image?.UsageOperation ?? (/windows/i.test(image?.Platform ?? name) ? WINDOWS : LINUX);
  return code === OWN_RED_HAT ? LINUX : code;
}

interface Product {
  terms?: { OnDemand?: Record<string, { priceDimensions?: Record<string, { pricePerUnit?: { USD?: string } }> }> };
}

/** The highest, so that a cost cap errs on the safe side. */
function highest(prices: (string | undefined)[]): number | undefined {
  const known = prices.map(Number).filter((price) => price > 0);
  return known.length ? Math.max(...known) : undefined;
}

/** In US dollars an hour. */
export class Prices {
  readonly #caches: Record<Market, Cache<number | undefined>>;

  constructor(private readonly api: Api) {
    const { clock } = api.context;
    this.#caches = { 'on-demand': new Cache(clock, () => 24 * HOUR_MS), spot: new Cache(clock, () => HOUR_MS / 2) };
  }

  async get(type: string, market: Market, licence: string, call: Call): Promise<number | undefined> {
    const key = `${type}/${licence}`;
    if (market !== 'spot') return this.#caches[market].tryGet(key, () => this.#onDemand(type, licence, call));
    const product = SPOT_PRODUCTS[licence];
    if (product) return this.#caches.spot.tryGet(key, () => this.#spot(type, product, call));
    // Any other licence is counted at what it adds on demand.
    const spot = await this.get(type, 'spot', LINUX, call);
    const licensed = await this.get(type, 'on-demand', licence, call);
    const plain = await this.get(type, 'on-demand', LINUX, call);
    return spot && licensed && plain && spot + licensed - plain;
  }

  async #onDemand(instanceType: string, operation: string, call: Call): Promise<number | undefined> {
    const { api } = this;
    const Filters = Object.entries({
      instanceType,
      regionCode: api.context.provisioner.settings.region,
      operation,
      tenancy: 'Shared',
      capacitystatus: 'Used',
      marketoption: 'OnDemand',
    }).map(([Field, Value]) => ({ Type: 'TERM_MATCH' as const, Field, Value }));
    const pages = api.pages(
      call,
      (NextToken, to) => api.pricing.send(new GetProductsCommand({ ServiceCode: 'AmazonEC2', Filters, NextToken }), to),
      'pricing',
    );
    const products: Product[] = [];
    for await (const { PriceList = [] } of pages)
      products.push(...PriceList.map((json: unknown) => JSON.parse(String(json))));
    const terms = products.flatMap((product) => Object.values(product.terms?.OnDemand ?? {}));
    const dimensions = terms.flatMap((term) => Object.values(term.priceDimensions ?? {}));
    return highest(dimensions.map((dimension) => dimension.pricePerUnit?.USD));
  }

  async #spot(type: string, product: string, call: Call): Promise<number | undefined> {
    const { api } = this;
    // A history that starts now holds each zone's current price.
    const input = {
      InstanceTypes: [type as _InstanceType],
      ProductDescriptions: [product],
      StartTime: new Date(api.context.clock.now()),
    };
    const pages = api.pages(call, (NextToken, to) =>
      api.ec2.send(new DescribeSpotPriceHistoryCommand({ ...input, NextToken }), to),
    );
    const history: SpotPrice[] = [];
    for await (const { SpotPriceHistory = [] } of pages) history.push(...SpotPriceHistory);
    return highest(history.map((entry) => entry.SpotPrice));
  }
}
