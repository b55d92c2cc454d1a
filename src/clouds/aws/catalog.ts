import { DescribeInstanceTypesCommand, type InstanceTypeInfo } from '@aws-sdk/client-ec2';
import type { Machine } from '../../config/types.js';
import { chunks } from '../kit/calls.js';
import type { Call, CatalogEntry } from '../provider.js';
import { type Api, MAX_FILTER_VALUES } from './api.js';
import type { Images } from './images.js';
import { licenceOf, Prices } from './prices.js';
import type { AwsSettings } from './settings.js';

function archOf({ ProcessorInfo }: InstanceTypeInfo): CatalogEntry['arch'] {
  const supported = ProcessorInfo?.SupportedArchitectures ?? [];
  if (supported.some((arch) => arch.startsWith('arm64'))) return 'arm64';
  return supported.some((arch) => arch.startsWith('x86_64')) ? 'amd64' : undefined;
}

export class Catalog {
  readonly #types = new Map<string, InstanceTypeInfo>();
  readonly #prices: Prices;

  constructor(
    private readonly api: Api,
    private readonly images: Images,
  ) {
    this.#prices = new Prices(api);
  }

  async offers(machines: Machine<AwsSettings>[], call: Call): Promise<CatalogEntry[]> {
    await this.#learn(
      machines.map(({ type }) => type),
      call,
    );
    const offers: CatalogEntry[] = [];
    for (const machine of machines) offers.push(await this.#offer(machine, call));
    return offers;
  }

  async type(name: string, call: Call): Promise<InstanceTypeInfo | undefined> {
    await this.#learn([name], call);
    return this.#types.get(name);
  }

  /** Asks through a filter, so that an unknown type fails no other. */
  async #learn(types: string[], call: Call): Promise<void> {
    const unknown = [...new Set(types)].filter((type) => !this.#types.has(type));
    for (const Values of chunks(unknown, MAX_FILTER_VALUES)) {
      const input = { Filters: [{ Name: 'instance-type', Values }], MaxResults: 100 };
      const pages = this.api.pages(call, (NextToken, to) =>
        this.api.ec2.send(new DescribeInstanceTypesCommand({ ...input, NextToken }), to),
      );
      for await (const { InstanceTypes = [] } of pages) {
        for (const info of InstanceTypes) this.#types.set(info.InstanceType ?? '', info);
      }
    }
  }

  async #offer({ type, market, settings, costPerHour }: Machine<AwsSettings>, call: Call): Promise<CatalogEntry> {
    const info = this.#types.get(type);
    if (!info) return {};
    const image = await this.images.known(settings.image, call);
    const rootGiB = image?.BlockDeviceMappings?.find((disk) => disk.DeviceName === image.RootDeviceName)?.Ebs
      ?.VolumeSize;
    return {
      cpu: info.VCpuInfo?.DefaultVCpus,
      memory: info.MemoryInfo?.SizeInMiB,
      gpu: (info.GpuInfo?.Gpus ?? []).reduce((sum, { Count = 0 }) => sum + Count, 0),
      disk: settings.rootDisk?.size ?? (rootGiB && rootGiB * 1024),
      arch: archOf(info),
      costPerHour: costPerHour ?? (await this.#prices.get(type, market, licenceOf(image, settings.image), call)),
    };
  }
}
