import { BASE, CUSTOM_TYPES, DISK_TYPES, IMAGES, notFound, PROJECT, SUBNETS, TYPES } from './wire.js';

export const NETWORK = `${BASE}/global/networks/default`;

/** What a project holds besides VMs. A test may change it. */
export function newProject() {
  return {
    quotas: [
      { metric: 'CPUS', limit: 2400, usage: 0 },
      { metric: 'N2_CPUS', limit: 3000, usage: 0 },
      { metric: 'T2A_CPUS', limit: 96, usage: 0 },
      { metric: 'C2_CPUS', limit: 3000, usage: 0 },
      { metric: 'PREEMPTIBLE_CPUS', limit: 0, usage: 0 },
      { metric: 'NVIDIA_T4_GPUS', limit: 8, usage: 0 },
      { metric: 'NVIDIA_A100_GPUS', limit: 16, usage: 0 },
      { metric: 'IN_USE_ADDRESSES', limit: 69, usage: 0 },
      { metric: 'INSTANCES', limit: 6000, usage: 0 },
    ],
    routers: [
      {
        name: 'router',
        network: NETWORK,
        nats: [{ name: 'nat', sourceSubnetworkIpRangesToNat: 'ALL_SUBNETWORKS_ALL_IP_RANGES' }],
      },
    ] as object[],
    routes: [
      {
        name: 'default-route',
        network: NETWORK,
        destRange: '0.0.0.0/0',
        nextHopGateway: `${BASE}/global/gateways/default-internet-gateway`,
      },
    ] as object[],
  };
}

/** The permission that reading this path takes, and how to read it. Undefined for VMs and operations. */
export function readOf(project: ReturnType<typeof newProject>, path: string): [string, () => unknown] | undefined {
  const name = path.split('/').at(-1) as string;
  const found = (value: object | false | undefined) => () => (value ? { name, ...value } : notFound(path));
  if (path.includes('/global/images/')) {
    return [path.includes('/family/') ? 'compute.images.getFromFamily' : 'compute.images.get', found(IMAGES[path])];
  }
  const here = path.startsWith(`projects/${PROJECT}/regions/us-central1`);
  const reads: [RegExp, string, object | false | undefined][] = [
    [/^regions\/[^/]+$/, 'regions.get', here && { quotas: project.quotas }],
    [/^regions\/[^/]+\/routers$/, 'routers.list', { items: here ? project.routers : [] }],
    [/^global\/routes$/, 'routes.list', { items: project.routes }],
    [
      /\/subnetworks\//,
      'subnetworks.get',
      here && SUBNETS.includes(name) && { network: NETWORK, ipCidrRange: '10.0.0.0/9' },
    ],
    [/\/machineTypes\//, 'machineTypes.get', TYPES[name] ?? CUSTOM_TYPES[name]],
    [
      /\/machineTypes$/,
      'machineTypes.list',
      { items: Object.entries(TYPES).map(([name, type]) => ({ name, ...type })) },
    ],
    [/\/diskTypes\//, 'diskTypes.get', DISK_TYPES.includes(name) && {}],
    [/\/acceleratorTypes\//, 'acceleratorTypes.get', name === 'nvidia-tesla-t4' && { maximumCardsPerInstance: 4 }],
  ];
  const read = reads.find(([form]) => form.test(path.replace(`projects/${PROJECT}/`, '')));
  return read && [`compute.${read[1]}`, found(read[2])];
}
