import type {
  _InstanceType,
  CapacityReservationSpecification,
  EbsBlockDevice,
  ResourceType,
  RunInstancesRequest,
} from '@aws-sdk/client-ec2';
import { packUserData } from '../../bootstrap/user-data.js';
import { imageOf } from '../../config/images.js';
import { mergeExtra } from '../../config/values.js';
import type { LaunchSpec, Ownership } from '../provider.js';
import { ownerTags } from '../requests.js';
import { USER_DATA } from './definition.js';
import type { AwsSettings } from './settings.js';

export interface AwsRequest {
  owner: Ownership;
  input: RunInstancesRequest & { MaxCount: number };
  /** Joins `input` when it is sent, because only the image knows its root device's name. */
  root?: { device?: string; ebs: EbsBlockDevice };
}

function network(settings: AwsSettings, subnet: string): Partial<RunInstancesRequest> {
  const { networkInterfaces, publicAddress, securityGroups } = settings;
  if (!networkInterfaces && publicAddress === undefined) return { SubnetId: subnet, SecurityGroupIds: securityGroups };
  const interfaces = networkInterfaces ?? [{}];
  return {
    NetworkInterfaces: interfaces.map((nic, index) => ({
      NetworkCardIndex: nic.card,
      DeviceIndex: nic.device ?? (nic.card ? 1 : index),
      InterfaceType: nic.type,
      SubnetId: nic.subnet ?? subnet,
      Groups: nic.securityGroups ?? securityGroups,
      AssociatePublicIpAddress: interfaces.length === 1 ? publicAddress : undefined,
      DeleteOnTermination: true,
    })),
  };
}

function reservationOf(reservation: string): CapacityReservationSpecification {
  if (reservation === 'any') return { CapacityReservationPreference: 'open' };
  if (reservation === 'none') return { CapacityReservationPreference: 'none' };
  return {
    CapacityReservationTarget: reservation.startsWith('arn:')
      ? { CapacityReservationResourceGroupArn: reservation }
      : { CapacityReservationId: reservation },
  };
}

function rootOf(disk: NonNullable<AwsSettings['rootDisk']>): AwsRequest['root'] {
  return {
    device: disk.device,
    ebs: {
      VolumeSize: disk.size === undefined ? undefined : Math.ceil(disk.size / 1024),
      VolumeType: disk.type,
      Iops: disk.iops,
      Throughput: disk.throughput,
      Encrypted: disk.kmsKey ? true : disk.encrypted,
      KmsKeyId: disk.kmsKey,
    },
  };
}

export function prepare({
  key,
  owner,
  nodes,
  machine,
  os,
  zone,
  whole,
  userData,
}: LaunchSpec<AwsSettings>): AwsRequest {
  const { identity, sshKey, placement, reservation, capacityBlock, rootDisk } = machine.settings;
  const spot = machine.market === 'spot';
  const tags = { Name: `${owner.cluster}-${owner.pool}`, ...machine.tags, ...ownerTags(owner) };
  const Tags = Object.entries(tags).map(([Key, Value]) => ({ Key, Value }));
  const tagged: ResourceType[] = ['instance', 'volume', 'network-interface'];
  if (spot) tagged.push('spot-instances-request');

  const chosen: Partial<RunInstancesRequest> = {
    ImageId: imageOf(machine.settings),
    InstanceType: machine.type as _InstanceType,
    KeyName: sshKey,
    MetadataOptions: { HttpEndpoint: 'enabled', HttpTokens: 'required', HttpPutResponseHopLimit: 1 },
    InstanceInitiatedShutdownBehavior: 'terminate',
    ...network(machine.settings, zone),
  };
  if (identity) chosen.IamInstanceProfile = identity.startsWith('arn:') ? { Arn: identity } : { Name: identity };
  if (placement)
    chosen.Placement = /^pg-[0-9a-f]{17}$/.test(placement) ? { GroupId: placement } : { GroupName: placement };
  if (reservation && !spot) chosen.CapacityReservationSpecification = reservationOf(reservation);
  if (capacityBlock) {
    chosen.CapacityReservationSpecification = reservationOf(capacityBlock);
    chosen.InstanceMarketOptions = { MarketType: 'capacity-block' };
  }
  if (spot) {
    // A persistent request would launch again by itself, outside any cap.
    const SpotOptions = { SpotInstanceType: 'one-time', InstanceInterruptionBehavior: 'terminate' } as const;
    chosen.InstanceMarketOptions = { MarketType: 'spot', SpotOptions };
  }
  return {
    owner,
    root: rootDisk && rootOf(rootDisk),
    input: {
      ...mergeExtra(chosen, machine.extra),
      ClientToken: key,
      MinCount: whole ? nodes.length : 1,
      MaxCount: nodes.length,
      TagSpecifications: tagged.map((ResourceType) => ({ ResourceType, Tags })),
      UserData: packUserData(userData, USER_DATA[os]).toString('base64'),
    },
  };
}
