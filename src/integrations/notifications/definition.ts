import type { IntegrationDefinition } from '../definition.js';
import { unknownPool } from '../unknown-pool.js';
import { checkSigningKeys } from '../webhooks/signature.js';
import { KEY, notificationsSchema, targetsOf } from './settings.js';

export const notifications: IntegrationDefinition = {
  key: KEY,
  schema: notificationsSchema,

  check: (config) =>
    [...targetsOf(config)].flatMap(([name, { pools = [] }]) =>
      pools.flatMap((pool, index) =>
        config.pools.has(pool) ? [] : unknownPool(config, [KEY, name, 'pools', index], pool),
      ),
    ),

  checkSecrets: (config, secrets) =>
    [...targetsOf(config)].flatMap(([name, { secret, caFile }]) => {
      const keys = secret.map((ref) => secrets.get(ref));
      const faults = checkSigningKeys(keys, [KEY, name, 'secret']);
      if (caFile && !secrets.get(caFile).reveal().includes('-----BEGIN CERTIFICATE-----')) {
        faults.push({ path: [KEY, name, 'caFile'], message: 'does not hold a certificate', remedy: 'Name a PEM file' });
      }
      return faults;
    }),

  async load() {
    const [{ notifier }, { post }] = await Promise.all([import('./notifier.js'), import('./post.js')]);
    return { reconcilers: (host) => [notifier(host, post)] };
  },
};
