import type { models } from 'oci-core';
import { packUserData } from '../../bootstrap/user-data.js';
import { imageOf } from '../../config/images.js';
import type { Secrets } from '../../config/secret.js';
import type { Machine } from '../../config/types.js';
import { mergeExtra } from '../../config/values.js';
import { readText } from '../kit/settings.js';
import type { LaunchSpec, Ownership } from '../provider.js';
import { ownerTags } from '../requests.js';
import { type OciSettings, USER_DATA } from './definition.js';
import { isFlexible, vcpusPerOcpu } from './shapes.js';

export interface OciRequest {
  retryToken: string;
  owner: Ownership;
  details: models.LaunchInstanceDetails;
}

const PLACEMENT_FIELDS: Record<string, string> = {
  computecluster: 'computeClusterId',
  clusterplacementgroup: 'clusterPlacementGroupId',
  dedicatedvmhost: 'dedicatedVmHostId',
};

/** Oracle's agent sets up the RDMA network and signs in to it, but only with these turned on. */
const RDMA_PLUGINS = ['Compute HPC RDMA Authentication', 'Compute HPC RDMA Auto-Configuration'];

/** What `extra` says about a plugin stands. */
function withRdma(agent: models.LaunchInstanceAgentConfigDetails = {}): models.LaunchInstanceAgentConfigDetails {
  const chosen = [agent.pluginsConfig ?? []].flat();
  const desiredState = 'ENABLED' as models.InstanceAgentPluginConfigDetails.DesiredState;
  const added = RDMA_PLUGINS.filter((name) => !chosen.some((plugin) => plugin.name === name));
  return { ...agent, pluginsConfig: [...chosen, ...added.map((name) => ({ name, desiredState }))] };
}

export type Sized = Pick<Machine<OciSettings>, 'type' | 'cpu' | 'memory' | 'settings'>;

/** A flexible shape is bought at the size that the caps count. What is left out takes the shape's default. */
export function shapeConfig({
  type,
  cpu,
  memory,
  settings,
}: Sized): { ocpus?: number; memoryInGBs?: number } | undefined {
  if (!isFlexible(type)) return undefined;
  const ocpus = cpu ? Math.ceil(cpu / vcpusPerOcpu(type)) : settings.ocpus;
  return ocpus || memory ? { ocpus, memoryInGBs: memory && Math.ceil(memory / 1024) } : undefined;
}

export function prepare(
  { key, owner, machine, zone, userData }: LaunchSpec<OciSettings>,
  secrets: Secrets,
): OciRequest {
  const { settings } = machine;
  const placementField = PLACEMENT_FIELDS[settings.placement?.split('.')[1] ?? ''];
  const chosen: Partial<models.LaunchInstanceDetails> = {
    shapeConfig: shapeConfig(machine),
    sourceDetails: {
      sourceType: 'image',
      imageId: imageOf(settings),
      bootVolumeSizeInGBs: settings.rootDisk?.size && Math.ceil(settings.rootDisk.size / 1024),
      bootVolumeVpusPerGB: settings.rootDisk?.vpusPerGb,
    },
    // OCI gives a public address unless told not to.
    createVnicDetails: {
      subnetId: settings.subnet,
      assignPublicIp: settings.publicAddress ?? false,
      nsgIds: settings.securityGroups,
    },
    metadata: settings.sshPublicKey ? { ssh_authorized_keys: readText(settings.sshPublicKey, secrets).trim() } : {},
    instanceOptions: { areLegacyImdsEndpointsDisabled: true },
    faultDomain: settings.faultDomain,
    capacityReservationId: settings.reservation,
    ...(placementField && { [placementField]: settings.placement }),
    ...(machine.market === 'spot' && {
      preemptibleInstanceConfig: { preemptionAction: { type: 'TERMINATE', preserveBootVolume: false } },
    }),
  };
  const merged = mergeExtra(chosen, machine.extra);
  const details: models.LaunchInstanceDetails = {
    ...merged,
    ...(merged.computeClusterId && { agentConfig: withRdma(merged.agentConfig) }),
    compartmentId: settings.compartment,
    availabilityDomain: zone,
    shape: machine.type,
    displayName: `${owner.pool}-${owner.launch}`,
    freeformTags: { ...machine.tags, ...ownerTags(owner) },
    metadata: { ...merged.metadata, user_data: packUserData(userData, USER_DATA).toString('base64') },
  };
  // Drops what is undefined, so that the request equals its stored copy.
  return JSON.parse(JSON.stringify({ retryToken: key, owner, details }));
}
