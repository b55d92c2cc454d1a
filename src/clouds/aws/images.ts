import {
  type BlockDeviceMapping,
  DescribeImagesCommand,
  type EbsBlockDevice,
  type Image,
  type RunInstancesRequest,
} from '@aws-sdk/client-ec2';
import { CloudError } from '../errors.js';
import { Cache } from '../kit/cache.js';
import { isThrottle } from '../kit/calls.js';
import type { Call } from '../provider.js';
import type { Api } from './api.js';
import type { AwsRequest } from './request.js';

/** An image's disks never change, so a repeated launch comes out the same. */
export class Images {
  readonly #cache: Cache<Image>;

  constructor(private readonly api: Api) {
    this.#cache = new Cache(api.context.clock, () => Number.POSITIVE_INFINITY);
  }

  async read(id: string, call: Call): Promise<Image> {
    const command = new DescribeImagesCommand({ ImageIds: [id] });
    const { Images: [image] = [] } = await this.api.send(call, 'read', (to) => this.api.ec2.send(command, to));
    if (image) return image;
    const remedy = 'Set `image` to an AMI of this region that the account may use';
    throw new CloudError('invalid', 'InvalidAMIID.NotFound', `The image ${id} is not available`, { remedy });
  }

  /** Undefined for an image that a parameter names, or that cannot be read now. A throttle soon passes, so it throws. */
  async known(id: string, call: Call): Promise<Image | undefined> {
    return id.startsWith('ami-') ? this.#cache.tryGet(id, () => this.read(id, call), isThrottle) : undefined;
  }

  /** Adds the root disk, and overrules an image that would keep its volumes after termination. */
  async withDisks({ input, root }: AwsRequest, call: Call): Promise<RunInstancesRequest> {
    const id = input.ImageId ?? '';
    const image = (await this.known(id, call)) ?? (root && !root.device ? await this.read(id, call) : undefined);
    const disks = image?.BlockDeviceMappings ?? [];
    const mappings = new Map<string | undefined, BlockDeviceMapping>();
    const map = (DeviceName: string | undefined, ebs?: EbsBlockDevice): void => {
      const merged = { ...mappings.get(DeviceName)?.Ebs, ...ebs };
      // EC2 would take the image's size by itself, but compatible APIs want it said.
      merged.VolumeSize ??= disks.find((disk) => disk.DeviceName === DeviceName)?.Ebs?.VolumeSize;
      mappings.set(DeviceName, { DeviceName, Ebs: { ...merged, DeleteOnTermination: true } });
    };
    for (const { DeviceName, Ebs } of disks) if (Ebs?.DeleteOnTermination === false) map(DeviceName);
    if (root) map(root.device ?? image?.RootDeviceName, root.ebs);
    for (const own of input.BlockDeviceMappings ?? []) {
      if (own.Ebs) map(own.DeviceName, own.Ebs);
      else mappings.set(own.DeviceName, own);
    }
    return mappings.size ? { ...input, BlockDeviceMappings: [...mappings.values()] } : input;
  }
}
