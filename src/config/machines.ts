import type { ConfigPath } from './faults.js';
import { anyMapping } from './fields.js';
import { resolveMounts } from './filesystems.js';
import { checkExtra, type ProvisionerEntry } from './provisioners.js';
import type { Reader } from './reader.js';
import { machineSchema } from './schema/pool.js';
import { suggest } from './suggest.js';
import { ANY_TYPE, type Machine } from './types.js';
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

/** A machine has `type` or `require`. */
function checkChoice(reader: Reader, written: Mapping, entry: ProvisionerEntry | undefined, path: ConfigPath): void {
  if (written.require === undefined) {
    if (written.type === undefined && reader.isSound([...path, 'type'], [...path, 'require']))
      reader.fault([...path, 'type'], 'is required', 'Name an instance type, or say what you need with require');
    return;
  }
  if (written.type !== undefined) {
    reader.fault([...path, 'require'], "can't be set beside type", 'Keep one of the two, or use require.types');
    return;
  }
  const { cloud } = entry?.provisioner ?? {};
  if (cloud && !cloud.listsTypes) {
    reader.fault([...path, 'require'], `needs a catalog of types, and ${cloud.name} has none`, 'Set type');
  }
  for (const key of ['cpu', 'memory', 'gpu', 'costPerHour'].filter((name) => written[name] !== undefined)) {
    const remedy = key === 'costPerHour' ? 'Remove it, or set type' : `Write it as require.${key}`;
    reader.fault([...path, key], 'describes one type, and this machine has require', remedy);
  }
}

/** One for each market of the entry. */
function readMachine(
  reader: Reader,
  value: unknown,
  index: number,
  pool: PoolSoFar,
  provisioners: Provisioners,
): Machine[] {
  const path = ['pools', pool.name, 'machines', index];
  const mapping = reader.read(anyMapping, value, path);
  if (!mapping) return [];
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
  checkChoice(reader, ownPart, entry, path);
  if (!entry) return [];

  const { provisioner, common } = entry;
  const { require, type = require ? ANY_TYPE : '', market: written = 'on-demand', cpu, memory, gpu, costPerHour } = own;
  const markets = [...new Set([written].flat())];
  if (markets.includes('spot') && !provisioner.cloud.hasSpot) {
    reader.fault([...path, 'market'], `${provisioner.cloud.name} has no spot market`, 'Use on-demand');
  }
  checkExtra(reader, provisioner.cloud, own.extra, path);
  const shared = {
    index,
    provisioner,
    type,
    require,
    markets,
    cpu,
    memory,
    gpu,
    costPerHour,
    settings: readSettings(reader, entry, overrides, path),
    tags: { ...common.tags, ...own.tags },
    extra: mergeExtra(common.extra ?? {}, own.extra ?? {}),
    ...resolveMounts(reader, pool, entry),
  };
  return markets.map((market) => ({ key: `${provisioner.name}/${type}/${market}`, market, ...shared }));
}

export function readMachines(
  reader: Reader,
  values: unknown[],
  pool: PoolSoFar,
  provisioners: Provisioners,
): Machine[] {
  const seen = new Map<string, number>();
  const machines = values.flatMap((value, index) => readMachine(reader, value, index, pool, provisioners));
  return machines.map((machine) => {
    const ordinal = (seen.get(machine.key) ?? 0) + 1;
    seen.set(machine.key, ordinal);
    return ordinal === 1 ? machine : { ...machine, key: `${machine.key}#${ordinal}` };
  });
}
