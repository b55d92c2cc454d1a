import { suggest } from '../../config/suggest.js';
import type { IntegrationDefinition } from '../definition.js';
import { checkSigningKeys } from '../webhooks/signature.js';
import { KEY, notificationsSchema, targetsOf } from './settings.js';

export const notifications: IntegrationDefinition = {
  key: KEY,
  schema: notificationsSchema,

  check: (config) =>
    [...targetsOf(config)].flatMap(([name, { pools = [] }]) =>
      [...pools.entries()]
        .filter(([, pool]) => !config.pools.has(pool))
        .map(([index, pool]) => ({
          path: [KEY, name, 'pools', index],
          message: `there is no pool named ${pool}`,
          remedy: suggest(pool, [...config.pools.keys()]),
        })),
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
    return { reconcilers: (duty) => [notifier(duty, post)] };
  },
};
