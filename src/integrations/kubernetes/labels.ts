import { type CatalogEntry, TAGS } from '../../clouds/provider.js';
import type { Config, Pool } from '../../config/types.js';
import type { Booking } from '../../model/offering.js';
import { LABEL_KEY, LABEL_VALUE, settingsOf } from './settings.js';

export type Labels = Record<string, string>;

export const POOL_LABEL = TAGS.pool;
export const TYPE_LABEL = 'node.kubernetes.io/instance-type';
export const MARKET_LABEL = 'karpenter.sh/capacity-type';

type Hardware = Pick<Booking, 'type' | 'market'> & { zone?: string | null };

/** One bad label would get the whole patch refused. */
function valid(labels: Record<string, string | null | undefined>): Labels {
  return Object.fromEntries(
    Object.entries(labels).flatMap(([key, value]) =>
      typeof value === 'string' && LABEL_KEY.test(key) && LABEL_VALUE.test(value) ? [[key, value]] : [],
    ),
  );
}

/** What a node is made of. The kubelet and the cloud's controller know better, so these only fill gaps. */
export function hardwareLabels(
  config: Config,
  pool: Pool,
  { type, market, zone }: Hardware,
  spec: CatalogEntry = {},
): Labels {
  const gpuLabel = settingsOf(config)?.autoscaler?.gpuLabel;
  return valid({
    [TYPE_LABEL]: type,
    [MARKET_LABEL]: market,
    'topology.kubernetes.io/zone': zone,
    'kubernetes.io/arch': spec.arch,
    'kubernetes.io/os': pool.os,
    ...(gpuLabel && spec.gpu ? { [gpuLabel]: 'true' } : {}),
  });
}

export function poolLabels(pool: Pool): Labels {
  return valid({ ...pool.labels, [POOL_LABEL]: pool.name });
}
