// The tasks and instance types to replay: from CSV files, or made from a seed.
import { readFileSync } from 'node:fs';
import { parse } from 'csv-parse/sync';
import { z } from 'zod';
import { decodeText } from '../../src/config/encoding.js';
import { fraction, seededRandom } from '../../test/fakes/model.js';

/** Times are in seconds, and memory in MiB. */
export interface Job {
  arrival: number;
  cpu: number;
  memory: number;
  duration: number;
}

export interface InstanceType {
  name: string;
  cpu: number;
  memory: number;
  gpu: number;
  arch: 'amd64' | 'arm64';
  metal: boolean;
  /** For an hour. */
  price: number;
}

export const BOOT_SECONDS = 60;
/** The types on which tasks are replayed. */
export const FAMILIES = ['c6a', 'm6a', 'r6a'];

const amount = z
  .string()
  .regex(/^\d+(\.\d*)?(e[+-]?\d+)?$/i, 'is not a number of 0 or more')
  .transform(Number);
const orZero = z.preprocess((text) => text || '0', amount);
const taskRow = z.object({ arrival_s: amount, cpu: amount, memory_mib: amount, duration_s: amount });
const typeRow = z.object({
  type: z.string().min(1),
  vcpus: amount,
  memory_mib: amount,
  on_demand_usd: orZero,
  gpus: orZero,
  metal: orZero,
  arch: z.string().optional(),
});

function readRows<S extends z.ZodObject>(path: string, schema: S): z.output<S>[] {
  const rows: { record: object; info: { lines: number } }[] = parse(decodeText(readFileSync(path)), {
    columns: (names: string[]) => names.map((name) => name.toLowerCase()),
    delimiter: [',', ';', '\t'],
    record_delimiter: ['\r\n', '\n', '\r'],
    skip_empty_lines: true,
    skip_records_with_empty_values: true,
    trim: true,
    info: true,
  });
  if (rows.length === 0) throw new Error(`${path} has no rows`);
  return rows.map(({ record, info }) => {
    const { data, error } = schema.safeParse(record);
    const [issue] = error?.issues ?? [];
    if (data) return data;
    throw new Error(
      `${path}, line ${info.lines}: ${issue?.path[0]} ${issue?.code === 'invalid_type' ? 'is missing' : issue?.message}`,
    );
  });
}

export function readJobs(path: string): Job[] {
  const rows = readRows(path, taskRow).sort((a, b) => a.arrival_s - b.arrival_s);
  const start = rows[0]?.arrival_s ?? 0;
  return rows.map((row) => ({
    arrival: row.arrival_s - start,
    cpu: row.cpu,
    memory: row.memory_mib,
    duration: row.duration_s,
  }));
}

/** A type without a price is left out. */
export function readTypes(path: string): InstanceType[] {
  return readRows(path, typeRow)
    .filter((row) => row.on_demand_usd > 0)
    .map((row) => ({
      name: row.type,
      cpu: row.vcpus,
      memory: row.memory_mib,
      gpu: Math.floor(row.gpus),
      arch: row.arch === 'arm64' ? 'arm64' : 'amd64',
      metal: row.metal > 0,
      price: row.on_demand_usd,
    }));
}

/** 116 families of ten sizes. Three of them lean on CPUs, on neither and on memory, at prices like a real cloud's. */
export function madeUpTypes(): InstanceType[] {
  const random = seededRandom(1);
  return Array.from({ length: 116 }, (_, at) => {
    const gib = [2, 4, 8][at % 3] as number;
    const markup = at < FAMILIES.length ? 1 : 0.9 + fraction(random);
    return [2, 4, 8, 16, 32, 48, 64, 96, 128, 192].map((cpu): InstanceType => {
      const price = Number((markup * cpu * (0.032 + 0.003 * gib)).toFixed(5));
      return {
        name: `${FAMILIES[at] ?? `x${at}`}.${cpu}`,
        cpu,
        memory: cpu * gib * 1024,
        gpu: 0,
        arch: 'amd64',
        metal: false,
        price,
      };
    });
  }).flat();
}

/** A day of a batch cluster: a few popular shapes and many rare ones, bursts, a daily wave, and a long tail of durations. */
export function seededJobs(seed: number, seconds = 86_400): Job[] {
  const random = seededRandom(seed);
  const uniform = (): number => fraction(random);
  const normal = (): number => Math.sqrt(-2 * Math.log(1 - uniform())) * Math.cos(2 * Math.PI * uniform());
  const shapes = Array.from({ length: 40 }, () => {
    const cpu = Math.min(90, Math.max(1, Math.round(100 * Math.exp(0.7 * normal())) / 10));
    return { cpu, memory: Math.round(cpu * (1.5 + 3 * uniform())) * 1024, median: 600 * Math.exp(0.6 * normal()) };
  });
  const jobs: Job[] = [];
  for (let time = 0; time < seconds; ) {
    const { cpu, memory, median } = shapes[Math.floor((shapes.length + 1) ** uniform()) - 1] as (typeof shapes)[number];
    const burst = uniform() < 0.1 ? 2 + Math.floor(5 * uniform()) : 1;
    for (let at = 0; at < burst; at++) {
      const duration = Math.round(Math.min(21_600, 30 + median * Math.exp(1.6 * normal())));
      jobs.push({ arrival: Math.round(time + 3 * at), cpu, memory, duration });
    }
    time -= (42 * Math.log(1 - uniform())) / (1 + 0.5 * Math.sin((2 * Math.PI * time) / 86_400));
  }
  return jobs.sort((a, b) => a.arrival - b.arrival);
}
