import type { ConfigPath } from './faults.js';
import { anyMapping } from './fields.js';
import { resolveMounts } from './filesystems.js';
import { checkExtra, type ProvisionerEntry } from './provisioners.js';
import type { Reader } from './reader.js';
import { machineSchema } from './schema/pool.js';
import { suggest } from './suggest.js';
import type { Machine } from './types.js';
import { type Mapping, mergeExtra, split, textOf } from './values.js';

/** Every provisioner that is named in the file, with no entry if its cloud is not known. */
export type Provisioners = ReadonlyMap<string, ProvisionerEntry | undefined>;

type PoolSoFar = Parameters<typeof resolveMounts>[1];

function readSettings(reader: Reader, entry: ProvisionerEntry, overrides: Mapping, path: ConfigPath): unknown {
  const { cloud, settings } = entry.provisioner;
  if (!entry.hasSettings || Object.keys(overrides).length === 0) return settings;
  const [inherited] = split(entry.written, Object.keys(cloud.schema.shape));
  return reader.read(cloud.schema, { ...inherited, ...overrides }, path);
}

function readMachine(
  reader: Reader,
  value: unknown,
  index: number,
  pool: PoolSoFar,
  provisioners: Provisioners,
): Machine | undefined {
  const path = ['pools', pool.name, 'machines', index];
  const mapping = reader.read(anyMapping, value, path);
  if (!mapping) return undefined;
  const entry = provisioners.get(textOf(mapping.provisioner));
  // With no cloud to ask, any key might be one of its own.
  const cloudKeys =
    entry?.provisioner.cloud.machineKeys ?? Object.keys(mapping).filter((key) => !(key in machineSchema.shape));
  const [overrides, rest] = split(mapping, cloudKeys);
  const [fixed, ownPart] = split(rest, entry ? Object.keys(entry.provisioner.cloud.schema.shape) : []);
  for (const key of Object.keys(fixed)) {
    reader.fault([...path, key], "can't be set for one machine", 'Set it on the provisioner, or add a provisioner');
  }
  const own = reader.readKeys(machineSchema, ownPart, path, cloudKeys);
  if (own.provisioner && !provisioners.has(own.provisioner) && reader.isSound(['provisioners', own.provisioner])) {
    const remedy = provisioners.size ? suggest(own.provisioner, [...provisioners.keys()]) : 'Add it to provisioners';
    reader.fault([...path, 'provisioner'], `there is no provisioner named ${own.provisioner}`, remedy);
  }
  if (!entry) return undefined;

  const { provisioner, common } = entry;
  const { type = '', market = 'on-demand', cpu, memory, gpu, costPerHour } = own;
  if (market === 'spot' && !provisioner.cloud.hasSpot) {
    reader.fault([...path, 'market'], `${provisioner.cloud.name} has no spot market`, 'Use on-demand');
  }
  checkExtra(reader, provisioner.cloud, own.extra, path);
  return {
    key: `${provisioner.name}/${type}/${market}`,
    index,
    provisioner,
    type,
    market,
    cpu,
    memory,
    gpu,
    costPerHour,
    settings: readSettings(reader, entry, overrides, path),
    tags: { ...common.tags, ...own.tags },
    extra: mergeExtra(common.extra ?? {}, own.extra ?? {}),
    ...resolveMounts(reader, pool, entry),
  };
}

export function readMachines(
  reader: Reader,
  values: unknown[],
  pool: PoolSoFar,
  provisioners: Provisioners,
): Machine[] {
  const seen = new Map<string, number>();
  return values.flatMap((value, index) => {
    const machine = readMachine(reader, value, index, pool, provisioners);
    if (!machine) return [];
    const ordinal = (seen.get(machine.key) ?? 0) + 1;
    seen.set(machine.key, ordinal);
    return ordinal === 1 ? machine : { ...machine, key: `${machine.key}#${ordinal}` };
  });
}
