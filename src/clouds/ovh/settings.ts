import { z } from 'zod';
import { choice, flag, secret, text } from '../../config/fields.js';
import { imageField } from '../../config/images.js';
import { lacking, textOrSecret } from '../kit/settings.js';

export const identifier = text.regex(/^[\w-]+$/, "must be an id as OVHcloud's control panel shows it");

/** What instances and Managed Kubernetes have in common. */
export const account = z.strictObject({
  project: identifier,
  /** Where the account was opened, which may be far from its regions. */
  api: choice(['eu', 'ca', 'us']).default('eu'),
  auth: z
    .union(
      [
        z.strictObject({ applicationKey: textOrSecret, applicationSecret: secret, consumerKey: secret }),
        z.strictObject({ clientId: textOrSecret, clientSecret: secret }),
      ],
      'must hold applicationKey, applicationSecret and consumerKey, or clientId and clientSecret',
    )
    .optional(),
  zones: z.array(text).min(1).optional(),
  rootDisk: lacking("On OVHcloud the flavor sets the disk's size: choose another type"),
  reservation: lacking('OVHcloud has no capacity reservations'),
  accelerators: lacking('OVHcloud attaches no GPUs to an instance: choose a type that has them, such as l4-90'),
});

export const schema = account.extend({
  region: text.regex(/^[A-Z0-9-]+$/, "must be a region's name in capitals, such as GRA11"),
  image: imageField(text, ['ubuntu-24.04', 'debian-12', 'rocky-9']),
  sshKey: text.optional(),
  publicAddress: flag.default(true),
  networkInterfaces: z.array(z.strictObject({ network: text })).optional(),
  placement: text.optional(),
  securityGroups: lacking("OVHcloud's API puts every instance in the project's `default` security group"),
  identity: lacking('OVHcloud gives instances no identity: pass secrets in `bootstrap.credentials`'),
});

export type OvhAccount = z.output<typeof account>;
export type OvhSettings = z.output<typeof schema>;
