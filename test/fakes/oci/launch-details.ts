import { z } from 'zod';
import { COMPARTMENT, DOMAINS, notFound, PUBLIC_SUBNET, reject, runsOn, SHAPES, SUBNET } from './wire.js';

const schema = z.looseObject({
  compartmentId: z.string(),
  availabilityDomain: z.enum(DOMAINS),
  shape: z.string(),
  displayName: z.string().min(1).max(255).optional(),
  shapeConfig: z
    .looseObject({ ocpus: z.int().min(1).optional(), memoryInGBs: z.number().min(1).optional() })
    .optional(),
  sourceDetails: z.looseObject({
    sourceType: z.literal('image'),
    imageId: z.string(),
    bootVolumeSizeInGBs: z.int().min(50).max(32_768).optional(),
  }),
  createVnicDetails: z.looseObject({
    subnetId: z.string(),
    assignPublicIp: z.boolean().default(true),
    nsgIds: z.array(z.string()).max(5).optional(),
  }),
  metadata: z.object({ user_data: z.base64().optional() }).catchall(z.string()).default({}),
  extendedMetadata: z.looseObject({}).optional(),
  freeformTags: z
    .record(z.string().regex(/^[^. ]{1,100}$/), z.string().max(256))
    .refine((tags) => Object.keys(tags).length <= 10)
    .default({}),
  capacityReservationId: z.string().optional(),
  launchVolumeAttachments: z.array(z.looseObject({})).default([]),
  preemptibleInstanceConfig: z
    .object({
      preemptionAction: z.object({ type: z.literal('TERMINATE'), preserveBootVolume: z.boolean().optional() }),
    })
    .optional(),
});

export type LaunchDetails = z.output<typeof schema>;

function invalid(message: string): never {
  return reject(400, 'InvalidParameter', message);
}

/** Refuses what LaunchInstance refuses. */
export function readLaunchDetails(body: Buffer) {
  const parsed = schema.safeParse(JSON.parse(body.toString()));
  if (!parsed.success) return invalid(`Invalid ${parsed.error.issues[0].path.join('.')}`);
  const details = parsed.data;
  const { shapeConfig, createVnicDetails: vnic, preemptibleInstanceConfig: preemptible } = details;
  const shape = SHAPES.find((each) => each.shape === details.shape);
  if (details.compartmentId !== COMPARTMENT || ![SUBNET, PUBLIC_SUBNET].includes(vnic.subnetId) || !shape)
    return notFound();
  if (!runsOn(details.sourceDetails.imageId, shape.shape)) invalid(`Shape ${shape.shape} is not valid for the image`);
  if (vnic.assignPublicIp && vnic.subnetId === SUBNET) invalid('Public IP addresses are prohibited in this subnet');
  if (shapeConfig && !shape.isFlexible) invalid(`Shape ${shape.shape} takes no shapeConfig`);
  const { ocpus = 1, memoryInGBs = ocpus } = shapeConfig ?? {};
  if (memoryInGBs < ocpus || memoryInGBs > 64 * ocpus) invalid('Invalid ratio of memory in GB to OCPUs');
  if (ocpus > (shape.ocpuOptions?.max ?? 1)) invalid('Invalid ocpus');
  if (Buffer.byteLength(JSON.stringify({ ...details.metadata, ...details.extendedMetadata })) > 32_000) {
    invalid('Metadata size is over the limit of 32000 bytes');
  }
  if (preemptible && (details.capacityReservationId || details.shape.startsWith('BM.')))
    invalid('It cannot be preemptible');
  return details;
}
