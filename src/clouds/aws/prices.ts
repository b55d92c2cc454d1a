import { type _InstanceType, DescribeSpotPriceHistoryCommand, type SpotPrice } from '@aws-sdk/client-ec2';
import { GetProductsCommand } from '@aws-sdk/client-pricing';
import type { Market } from '../../model/states.js';
import { Cache } from '../kit/cache.js';
import type { Call } from '../provider.js';
import type { Api } from './api.js';

const HOUR_MS = 3_600_000;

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

  get(type: string, market: Market, windows: boolean, call: Call): Promise<number | undefined> {
    return this.#caches[market].tryGet(`${type}/${windows}`, () =>
      market === 'spot' ? this.#spot(type, windows, call) : this.#onDemand(type, windows, call),
    );
  }

  async #onDemand(instanceType: string, windows: boolean, call: Call): Promise<number | undefined> {
    const { api } = this;
    const Filters = Object.entries({
      instanceType,
      regionCode: api.context.provisioner.settings.region,
      operatingSystem: windows ? 'Windows' : 'Linux',
      licenseModel: 'No License required',
      tenancy: 'Shared',
      preInstalledSw: 'NA',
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

  async #spot(type: string, windows: boolean, call: Call): Promise<number | undefined> {
    const { api } = this;
    // A history that starts now holds each zone's current price.
    const input = {
      InstanceTypes: [type as _InstanceType],
      ProductDescriptions: [windows ? 'Windows' : 'Linux/UNIX'],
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
