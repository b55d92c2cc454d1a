import type { Clock } from '../../runtime/clock.js';
import { CloudError } from '../errors.js';
import { Cache } from '../kit/cache.js';
import type { Call } from '../provider.js';
import type { Ovh } from './client.js';
import type { Flavor } from './flavors.js';

const LIFETIME_MS = 300_000;
const SUGGESTIONS = 12;

interface Named {
  id: string;
  name: string;
}

export interface Image extends Named {
  /** The operating system. */
  type?: string;
  status?: string;
  /** In GB. */
  minDisk?: number;
}

interface Network extends Named {
  regions?: { region: string; openstackId?: string }[];
}

export function pick<T extends { id?: string; name: string }>(items: T[], what: string, wanted: string): T {
  const [match, second] = items.filter(({ id, name }) => id === wanted || name === wanted);
  if (second) {
    throw new CloudError('invalid', 'AmbiguousName', `More than one ${what} is named ${wanted}`, {
      remedy: 'Give its id',
    });
  }
  if (match) return match;
  const names = items.map(({ name }) => name);
  const alike = names.filter((name) => name.toLowerCase().startsWith(wanted.slice(0, 2).toLowerCase()));
  const some = (alike.length ? alike : names).slice(0, SUGGESTIONS).join(', ');
  throw new CloudError('invalid', 'UnknownName', `There is no ${what} ${wanted}`, {
    remedy: some ? `Use one that exists, such as ${some}` : 'Create it in this region first',
  });
}

/** Turns the names that people write into the ids of one region. */
export class Directory {
  readonly #lists: Cache<unknown[]>;
  readonly #query: string;

  constructor(
    private readonly ovh: Ovh,
    private readonly region: string,
    clock: Clock,
  ) {
    this.#lists = new Cache(clock, () => LIFETIME_MS);
    this.#query = `?region=${encodeURIComponent(region)}`;
  }

  forget(): void {
    this.#lists.clear();
  }

  flavors(call: Call): Promise<Flavor[]> {
    return this.#list(`/flavor${this.#query}`, call);
  }

  async flavor(name: string, call: Call): Promise<Flavor> {
    return pick(await this.flavors(call), `flavor in ${this.region}`, name);
  }

  publicImages(call: Call): Promise<Image[]> {
    return this.#list(`/image${this.#query}`, call);
  }

  /** A public image, or else one of the project's own. */
  async image(name: string, call: Call): Promise<Image> {
    const images = await this.publicImages(call);
    const known = images.some((image) => image.name === name || image.id === name);
    const own = known ? [] : await this.#list<Image>(`/snapshot${this.#query}`, call);
    return pick([...own, ...images], `image in ${this.region}`, name);
  }

  async sshKey(name: string, call: Call): Promise<string> {
    return pick(await this.#list<Named>(`/sshkey${this.#query}`, call), 'SSH key', name).id;
  }

  async group(name: string, call: Call): Promise<string> {
    return pick(await this.#list<Named>(`/instance/group${this.#query}`, call), 'instance group', name).id;
  }

  /** Each region knows a network by an OpenStack id of its own. */
  async privateNetwork(name: string, call: Call): Promise<string> {
    const networks = (await this.#list<Network>('/network/private', call)).flatMap((network) => {
      const id = this.#regionalId(network);
      return id ? [{ id, name: network.id === name ? name : network.name }] : [];
    });
    return pick(networks, `private network in ${this.region}`, name).id;
  }

  async publicNetwork(call: Call): Promise<string> {
    const networks = await this.#list<Network>('/network/public', call);
    const here = networks.map((network) => this.#regionalId(network)).find(Boolean);
    return here ?? pick(networks, 'public network', 'Ext-Net').id;
  }

  #regionalId({ regions }: Network): string | undefined {
    return regions?.find(({ region }) => region === this.region)?.openstackId;
  }

  #list<T>(path: string, call: Call): Promise<T[]> {
    return this.#lists.get(path, () => this.ovh.list(path, call)) as Promise<T[]>;
  }
}
