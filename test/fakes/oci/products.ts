import { ARM_IMAGE, IMAGE, runsOn } from './wire.js';

const product = (partNumber: string, displayName: string, ...tiers: [rangeMin: number, value: number][]) => ({
  partNumber,
  displayName,
  tiers,
});

const PRODUCTS = [
  product('B93113', 'Compute - Standard - E4 - OCPU', [0, 0.025]),
  product('B93114', 'Compute - Standard - E4  - Memory', [0, 0.0015]),
  product('B93297', 'Compute - Standard - A1 - OCPU', [0, 0], [3000, 0.01]),
  product('B93298', 'Compute - Standard - A1 - Memory', [0, 0], [18_000, 0.0015]),
  product('B93311', 'Compute - Optimized - X9 - OCPU', [0, 0.054]),
  product('B93312', 'Compute - Optimized - X9 - Memory', [0, 0.0015]),
  product('B95909', 'Compute  - GPU - A10', [0, 2]),
];

/** The cost estimator's list, in every currency unless one is asked for. It has nothing for A2. */
export function listProducts({ searchParams }: URL) {
  const currencies = Object.entries({ JPY: 155, USD: 1 }).filter(
    ([code]) => code === (searchParams.get('currencyCode') ?? code),
  );
  const items = PRODUCTS.map(({ tiers, ...rest }) => ({
    ...rest,
    currencyCodeLocalizations: currencies.map(([currencyCode, rate]) => ({
      currencyCode,
      prices: tiers.map(([rangeMin, value]) => ({ model: 'PAY_AS_YOU_GO', value: value * rate, rangeMin })),
    })),
  }));
  return { items };
}

/** The newest of each architecture is a custom one, which took its system's name from the image that it was made of. */
export function listImages({ searchParams }: URL) {
  const isUbuntu =
    searchParams.get('operatingSystem') === 'Canonical Ubuntu' &&
    searchParams.get('operatingSystemVersion') === '24.04';
  const shape = searchParams.get('shape');
  return [IMAGE, ARM_IMAGE]
    .filter((id) => isUbuntu && (!shape || runsOn(id, shape)))
    .flatMap((id) => [
      { id: `${id}old`, compartmentId: null, timeCreated: '2025-01-01T00:00:00Z' },
      { id, compartmentId: null, timeCreated: '2025-06-01T00:00:00Z' },
      { id: `${id}custom`, compartmentId: searchParams.get('compartmentId'), timeCreated: '2025-09-01T00:00:00Z' },
    ])
    .map((image) => ({ ...image, lifecycleState: 'AVAILABLE' }));
}
