import { Readable } from 'node:stream';
import { describe, expect, it } from 'vitest';
import type { Io } from '../../src/cli/context.js';
import { readTasks } from '../../src/cli/tasks-file.js';
import { readYaml } from '../../src/config/read-yaml.js';
import { Reader } from '../../src/config/reader.js';
import { poolSchema } from '../../src/config/schema/pool.js';
import { parseDuration, parseQuantity, parseSize } from '../../src/model/units.js';
import { planningOperations } from '../../src/service/operations/planning.js';
import { validate } from '../../src/service/validate.js';

const request = (tasks: unknown) => validate(planningOperations.putDemand.input, { source: 'ci', tasks }).tasks[0];
const file = async (text: string) =>
  request(await readTasks({ stdin: () => Readable.from([text]) } as unknown as Io, '-', { dryRun: true }));

const needs = (task: ReturnType<typeof request>) => ({ cpu: task?.cpu, memory: parseSize(task?.memory ?? '') });

const READERS = {
  'a request': async (cpu: unknown, memory: unknown) => needs(request([{ cpu, memory }])),
  'a tasks file': async (cpu: unknown, memory: unknown) => needs(await file(`- { cpu: ${cpu}, memory: ${memory} }`)),
  'the configuration': async (cpu: unknown, memory: unknown) => {
    const reader = new Reader();
    const read = reader.read(poolSchema.shape.reserved, readYaml(`{ cpu: ${cpu}, memory: ${memory} }`).document, []);
    if (!read) throw new Error(reader.faults.map(({ path, message }) => `${path} ${message}`).join());
    return read;
  },
};

describe.each(Object.entries(READERS))('%s', (_, read) => {
  it.each([
    ['4Gi', 4096],
    ['4 gib', 4096],
    ['.5Gi', 512],
    ['1G', 954],
    ['512m', 489],
    ['1288490188800m', 1229],
    ['1073741824000m', 1024],
    ['1e9', 954],
    ['129E6', 124],
    ['4294967296', 4096],
    [4294967296, 4096],
    ['1Pi', 1073741824],
    [0, 0],
  ])('reads the memory %j as %i MiB', async (written, memory) => {
    expect(await read(1, written)).toMatchObject({ memory });
  });

  it.each([
    [2, 2],
    ['2', 2],
    ['0.50', 0.5],
    ['500m', 0.5],
    ['1100m', 1.1],
    ['250000000n', 0.25],
    ['1e1', 10],
  ])('reads the cpu %j as %d', async (written, cpu) => {
    expect(await read(written, '1Gi')).toMatchObject({ cpu });
  });

  it.each([4096, '16', '-1Gi', '1e999', '4Xi', 'Gi', '4i'])('refuses the memory %j', async (memory) => {
    await expect(read(1, memory)).rejects.toThrow(/memory .*a size/);
  });

  it.each(['2Gi', '500M', 'two', '-500m'])('refuses the cpu %j', async (cpu) => {
    await expect(read(cpu, '1Gi')).rejects.toThrow('cpu must be a number of CPUs');
  });
});

it('takes quoted numbers, yes and bare labels in a task', () => {
  const task = { count: '3', cpu: 1, memory: '1Gi', gpu: '1', preemptible: 'yes', labels: { ssd: true, rack: 7 } };
  expect(request([task])).toMatchObject({ count: 3, gpu: 1, preemptible: true, labels: { ssd: 'true', rack: '7' } });
});

it('counts a task once unless told', () => {
  expect(request([{ cpu: 1, memory: '1Gi' }])?.count).toBe(1);
});

it("refuses a task's unknown field", () => {
  expect(() => request([{ cpu: 1, memory: '1Gi', gpus: 1 }])).toThrow('tasks[0] has the unknown field "gpus"');
});

it("keeps a label in a tasks file as it was written, as a pool's is", async () => {
  expect((await file('- { cpu: 1, memory: 1Gi, labels: { cuda: 12.10 } }'))?.labels).toEqual({ cuda: '12.10' });
});

it("takes a request's duration in words", () => {
  const { ttl = '' } = validate(planningOperations.putDemand.input, { source: 'ci', tasks: [], ttl: '2 Hours' });
  expect(parseDuration(ttl)).toBe(7_200_000);
});

it.each([
  ['512m', 0.512],
  ['2k', 2000],
  ['1E', 1e18],
  ['1E3', 1000],
  ['1Ki', 1024],
  ['1gi', undefined],
])("reads a pod's quantity %s as Kubernetes does", (text, quantity) => {
  expect(parseQuantity(text)).toBe(quantity);
});
