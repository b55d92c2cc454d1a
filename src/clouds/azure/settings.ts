import { z } from 'zod';
import { choice, file, flag, httpUrl, secret, size, text } from '../../config/fields.js';
import { imageField } from '../../config/images.js';
import { lacking, publicKey, textOrSecret } from '../kit/settings.js';

const RESOURCE_ID = /^\/subscriptions\/[^/]+\/resourceGroups\/[^/]+\/providers\/[^/]+(\/[^/]+\/[^/]+)+$/i;
const IMAGE_URN = /^[^:/]+(:[^:/]+){3}$/;
const GALLERY_IMAGE = /^\/(Community|Shared)Galleries\/[^/]+\/Images\/[^/]+(\/Versions\/[^/]+)?$/i;
const RESERVED_USERS =
  /^(a|adm|admin|admin[12]|administrator|backup|console|guest|owner|root|server|sql|support|sys|test[1-3]?|user[1-5]?)$/;

export const SSH_PUBLIC_KEY = /^ssh-(rsa|ed25519) [A-Za-z0-9+/]+=*( .*)?$/;

const resource = text.refine(
  (value) => RESOURCE_ID.test(value) || /^[\w.-]+$/.test(value),
  'must be a name in the resource group, or a whole resource id (/subscriptions/…)',
);

const subnet = text.refine(
  (value) => (RESOURCE_ID.test(value) && /\/subnets\/[^/]+$/i.test(value)) || /^[\w.-]+\/[\w.-]+$/.test(value),
  "must be NETWORK/SUBNET in the resource group, or a subnet's whole resource id (/subscriptions/…)",
);

const image = text.refine(
  (value) => [IMAGE_URN, RESOURCE_ID, GALLERY_IMAGE].some((form) => form.test(value)),
  'must be PUBLISHER:OFFER:SKU:VERSION, or the id of an image (/subscriptions/…, /CommunityGalleries/…)',
);

export const schema = z.strictObject({
  subscription: text.regex(/^[\w-]+$/, 'must be the id of a subscription, as `az account show` prints it'),
  resourceGroup: text.regex(/^[\p{L}\p{N}_().-]{0,89}[\p{L}\p{N}_()-]$/u, 'must be the name of a resource group'),
  region: text.regex(/^[a-z0-9]+$/, "must be a region's short name, such as westeurope"),
  zones: z
    .array(z.union([z.int().min(1).max(9).transform(String), text.regex(/^[1-9]$/, 'must be a number such as 1')]))
    .min(1)
    .optional(),
  image: imageField(image, ['ubuntu-24.04', 'debian-12', 'rocky-9']),
  subnet,
  sshPublicKey: publicKey(),
  adminUsername: text
    .regex(/^[a-z_][a-z0-9_-]{0,19}$/, 'must be at most 20 lowercase letters, digits, `_` and `-`')
    .refine((user) => !RESERVED_USERS.test(user), 'is a name that Azure reserves')
    .default('azureuser'),
  adminPassword: secret.optional(),
  auth: z
    .union(
      [
        z.strictObject({ tenantId: textOrSecret, clientId: textOrSecret, clientSecret: secret }),
        z.strictObject({ accessToken: secret }),
      ],
      'must hold tenantId, clientId and clientSecret, or only accessToken',
    )
    .optional(),
  authorityHost: httpUrl.optional(),
  caFile: file.optional(),
  /** The CAs that are trusted to vouch for a VM's attested document, in place of the public roots. */
  identityCertificates: z.array(file).min(1).optional(),
  rootDisk: z
    .strictObject({
      size: size.optional(),
      type: choice(['Standard_LRS', 'StandardSSD_LRS', 'StandardSSD_ZRS', 'Premium_LRS', 'Premium_ZRS']).optional(),
      ephemeral: flag.optional(),
    })
    .refine((disk) => !(disk.ephemeral && disk.type), 'an ephemeral disk is on the host, and takes no `type`')
    .optional(),
  securityGroups: z
    .array(resource)
    .max(1, 'must hold one group at most, since an interface on Azure takes no more')
    .optional(),
  /** `system`, or a user-assigned managed identity. */
  identity: resource.optional(),
  publicAddress: flag.default(false),
  placement: resource.optional(),
  reservation: resource.optional(),
  accelerators: lacking('Azure attaches no GPUs to a VM: choose a type that has them, from the N series'),
  networkInterfaces: z
    .array(z.strictObject({ subnet: subnet.optional(), accelerated: flag.optional() }))
    .min(1)
    .max(8)
    .optional(),
});

export type AzureSettings = z.output<typeof schema>;
