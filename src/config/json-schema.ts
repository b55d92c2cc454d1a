import { z } from 'zod';
import type { CloudFacts } from './cloud.js';
import type { ConfigExtension, Registry } from './extension.js';
import { name } from './fields.js';
import { bootstrapSchema } from './schema/bootstrap.js';
import { machineSchema, poolSchema } from './schema/pool.js';
import { provisionerSchema } from './schema/provisioner.js';
import { serviceSchema } from './schema/service.js';

type Shape = Record<string, z.ZodType>;

function extensionKeys(extensions: readonly ConfigExtension[], level: 'schema' | 'poolSchema'): Shape {
  return Object.fromEntries(
    extensions.flatMap(({ key, [level]: schema }) => (schema ? [[key, schema.optional()]] : [])),
  );
}

/** An editor can't follow a machine to its provisioner, so it is offered what any cloud takes. */
function overrideKeys(clouds: readonly CloudFacts[]): Shape {
  const keys = new Set(clouds.flatMap(({ machineKeys }) => machineKeys));
  return Object.fromEntries(
    [...keys].map((key) => {
      const forms = clouds.flatMap(({ machineKeys, schema }) => (machineKeys.includes(key) ? schema.shape[key] : []));
      return [key, z.union(forms).optional().describe("Overrides the provisioner's value.")];
    }),
  );
}

/** The configuration's keys and types in their plain spelling, for editors. Rules that span keys are not in it. */
export function configJsonSchema({ clouds, integrations }: Registry): Record<string, unknown> {
  const provisioner = z.xor(
    clouds.map((cloud) =>
      z.strictObject({ cloud: z.literal(cloud.name), ...cloud.schema.shape, ...provisionerSchema.shape }),
    ),
  );
  const pool = z.strictObject({
    ...poolSchema.shape,
    machines: z
      .array(z.strictObject({ ...overrideKeys(clouds), ...machineSchema.shape }))
      .min(1)
      .describe(poolSchema.shape.machines.description ?? ''),
    bootstrap: bootstrapSchema.optional().describe('Overrides the top-level bootstrap, key by key.'),
    ...extensionKeys(integrations, 'poolSchema'),
  });
  const root = z.strictObject({
    ...serviceSchema.shape,
    bootstrap: bootstrapSchema.optional().describe('What every node does on its first boot.'),
    provisioners: z.record(name, provisioner).optional().describe('One account and region of one cloud each.'),
    pools: z.record(name, pool).optional().describe('Interchangeable nodes under one cap.'),
    ...extensionKeys(integrations, 'schema'),
  });
  return {
    title: 'Muster configuration',
    ...z.toJSONSchema(root, { io: 'input', target: 'draft-7', unrepresentable: 'any' }),
    patternProperties: { '^(x-|\\$schema$)': { description: 'Ignored: a place for YAML anchors.' } },
  };
}
