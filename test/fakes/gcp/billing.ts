import { reject } from './wire.js';

const sku = (description: string, usd: number, serviceRegions = ['us-central1', 'us-east1']) => ({
  description,
  category: {
    usageType: /Preemptible/.test(description)
      ? 'Preemptible'
      : /^Commitment/.test(description)
        ? 'Commit1Yr'
        : 'OnDemand',
  },
  serviceRegions,
  usd,
});

/** Beside the ordinary parts stand those that a loose match would take for them. N4 has no rate for its memory. */
const SKUS = [
  sku('N2 Custom Instance Core running in Americas', 0.033191),
  sku('N2 Instance Core running in Americas', 0.031611),
  sku('N2 Sole Tenancy Instance Core running in Americas', 0.034772),
  sku('N2 Instance Core running in Sao Paulo', 0.05018, ['southamerica-east1']),
  sku('Commitment v1: N2 Cpu in Americas for 1 Year', 0.019915),
  sku('N2 Instance Ram running in Americas', 0.004237),
  sku('Spot Preemptible N2 Instance Core running in Americas', 0.008),
  sku('Spot Preemptible N2 Instance Ram running in Americas', 0.001),
  sku('N4 Instance Core running in Americas', 0.03),
  sku('N1 Predefined Instance Core running in Americas', 0.031611),
  sku('N1 Predefined Instance Ram running in Americas', 0.004237),
  sku('Compute optimized Core running in Americas', 0.03398),
  sku('Compute optimized Ram running in Americas', 0.00455),
  sku('T2A Arm Instance Core running in Americas', 0.0249),
  sku('T2A Arm Instance Ram running in Americas', 0.0034),
  sku('A2 Instance Core running in Americas', 0.031611),
  sku('A2 Instance Ram running in Americas', 0.004237),
  sku('Nvidia Tesla A100 GPU running in Americas', 2.933908),
  sku('Nvidia Tesla A100 80GB GPU running in Americas', 3.92808),
  sku('Nvidia Tesla T4 GPU running in Americas', 0.35),
  sku('Nvidia Tesla T4 GPU attached to Spot Preemptible VMs running in Americas', 0.14),
];
const PAGE = 8;

/** The Cloud Billing Catalog API. Like any int64 in JSON, `units` is a text. */
export function listSkus(url: URL, enabled: boolean) {
  if (!enabled)
    reject(403, 'accessNotConfigured', 'Cloud Billing API has not been used in this project, or it is disabled');
  if (Number(url.searchParams.get('pageSize')) > 5000) reject(400, 'invalid', 'pageSize must be at most 5000');
  const start = Number(url.searchParams.get('pageToken'));
  const skus = SKUS.slice(start, start + PAGE).map(({ usd, ...rest }) => {
    const unitPrice = { currencyCode: 'USD', units: String(Math.floor(usd)), nanos: Math.round((usd % 1) * 1e9) };
    return { ...rest, pricingInfo: [{ pricingExpression: { tieredRates: [{ startUsageAmount: 0, unitPrice }] } }] };
  });
  return { skus, nextPageToken: start + PAGE < SKUS.length ? String(start + PAGE) : '' };
}
