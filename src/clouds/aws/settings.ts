import { z } from 'zod';
import { choice, count, file, flag, secret, size, stringMap, text } from '../../config/fields.js';
import { imageField } from '../../config/images.js';
import { SYSTEMS } from '../../model/catalog.js';
import { lacking, textOrSecret } from '../kit/settings.js';

function id(prefix: string): z.ZodString {
  return z.string().regex(new RegExp(`^${prefix}-[0-9a-z-]+$`), `must be an id that starts with ${prefix}-`);
}

const someTags = stringMap.refine(
  (tags) => Object.keys(tags).length > 0,
  'is empty. Name a tag, or write subnets: default',
);

const rootDisk = z.strictObject({
  size: size.optional(),
  type: choice(['gp3', 'gp2', 'io1', 'io2', 'standard']).optional(),
  iops: count.optional(),
  /** In MiB a second. */
  throughput: count.optional(),
  encrypted: flag.optional(),
  kmsKey: text.optional(),
  /** Left out, it is read from the image. */
  device: text.optional(),
});

const networkInterface = z.strictObject({
  type: choice(['interface', 'efa', 'efa-only']).optional(),
  card: count.optional(),
  device: count.optional(),
  subnet: id('subnet').optional(),
  securityGroups: z.array(id('sg')).optional(),
});

const auth = z
  .strictObject({
    accessKeyId: textOrSecret.optional(),
    secretAccessKey: secret.optional(),
    sessionToken: secret.optional(),
    assumeRole: z
      .string()
      .regex(
        /^arn:aws[a-z-]*:iam::\d{12}:role\/\S+$/,
        "must be a role's ARN, such as arn:aws:iam::111122223333:role/muster",
      )
      .optional(),
    externalId: textOrSecret.optional(),
  })
  .superRefine((given, context) => {
    const hasKeys = given.accessKeyId || given.secretAccessKey || given.sessionToken || !given.assumeRole;
    const needed = [
      ...(hasKeys ? (['accessKeyId', 'secretAccessKey'] as const) : []),
      ...(given.externalId ? (['assumeRole'] as const) : []),
    ];
    for (const key of needed.filter((name) => !given[name])) {
      context.addIssue({ code: 'custom', path: [key], message: 'is required' });
    }
  });

export const schema = z.strictObject({
  region: z.string().regex(/^[a-z]+(-[a-z]+)+-\d+$/, 'must be a region, such as us-east-1'),
  image: imageField(
    z.string().regex(/^(ami-[0-9a-z-]+|resolve:ssm:\S+)$/, 'must be an AMI id, or resolve:ssm: and a parameter'),
    SYSTEMS,
  ),
  subnets: z.union([z.array(id('subnet')).min(1), z.literal('default'), z.strictObject({ tags: someTags })]),
  auth: auth.optional(),
  rootDisk: rootDisk.optional(),
  securityGroups: z.array(id('sg')).optional(),
  /** An instance profile's name or ARN. */
  identity: text.optional(),
  /** A key pair's name. */
  sshKey: text.optional(),
  /** Left out, the subnet decides. */
  publicAddress: flag.optional(),
  /** A placement group's name or id. */
  placement: text.optional(),
  reservation: z
    .string()
    .regex(/^(cr-[0-9a-z]+|arn:\S+|any|none)$/, "must be a reservation's id, a group's ARN, any or none")
    .optional(),
  /** A Capacity Block's reservation. */
  capacityBlock: id('cr').optional(),
  accelerators: lacking('On AWS, accelerators come with the instance type: choose one such as g6.xlarge'),
  networkInterfaces: z.array(networkInterface).min(1).optional(),
  /** AWS's RSA certificates for the region, in PEM. */
  identityCertificates: z.array(file).optional(),
});

export type AwsSettings = z.output<typeof schema>;

/** Empty until the catalog has resolved `default` or tags. */
export function subnetIdsOf({ subnets }: AwsSettings): string[] {
  return Array.isArray(subnets) ? subnets : [];
}
