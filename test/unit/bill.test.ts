import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { describe, expect, it, onTestFinished } from 'vitest';
import { replay } from '../../bench/bill/replay.js';
import { floorOf, likeKarpenter, oneVmEach } from '../../bench/bill/rivals.js';
import { type InstanceType, readJobs } from '../../bench/bill/workload.js';

const type = (name: string, cpu: number, gib: number, price: number): InstanceType => ({
  ...{ name, cpu, memory: gib * 1024, price },
  ...{ gpu: 0, arch: 'amd64', metal: false },
});
const TYPES = [type('c6a.4', 4, 8, 4), type('r6a.4', 4, 32, 6)];
const job = (arrival: number, cpu: number, gib: number, duration: number) => ({
  arrival,
  cpu,
  memory: gib * 1024,
  duration,
});

describe("the bill's benchmark", () => {
  it('takes the floor from a fractional mix', () => {
    // Half of each type has 4 CPUs and 20Gi.
    expect(floorOf([job(0, 4, 20, 3600)], TYPES)).toBeCloseTo(5);
  });

  it('bills one VM a task with its boot', () => {
    expect(oneVmEach([job(0, 1, 1, 3540), job(0, 1, 9, 1740)], TYPES).bill).toBeCloseTo(4 + 3);
  });

  it("lets a later task use free room under the rule like Karpenter's", () => {
    // The VM is launched after 10 s, is up after 70, and ends with the second task.
    expect(likeKarpenter([job(0, 2, 1, 600), job(100, 2, 1, 3510)], TYPES)).toEqual({ bill: 4, meanWait: 35 });
  });

  it("bills the service's VM from its launch until it is asked to go", async () => {
    const { bill, meanWait } = await replay([job(0, 4, 1, 3540)], TYPES, {});
    expect(bill).toBeCloseTo(4, 2);
    expect(Math.round(meanWait)).toBe(60);
  });
});

describe('a file of tasks', () => {
  function read(content: string | Buffer) {
    const dir = mkdtempSync(join(tmpdir(), 'muster-bill-'));
    onTestFinished(() => rmSync(dir, { recursive: true }));
    writeFileSync(join(dir, 'tasks.csv'), content);
    return readJobs(join(dir, 'tasks.csv'));
  }
  const CLEAN = 'arrival_s,cpu,memory_mib,duration_s\n5,1.5,1024,60\n';

  it.each([
    ['clean', CLEAN],
    ['with a byte order mark and CRLF', `\uFEFF${CLEAN.replaceAll('\n', '\r\n')}`],
    ['in UTF-16', Buffer.from(`\uFEFF${CLEAN}`, 'utf16le')],
    ['with quotes, spaces and empty rows', '"Arrival_s"; cpu;memory_mib;duration_s\n\n"5"; 1.5;1024;60\n;;;\n'],
  ])('is read %s', (_, content) => {
    expect(read(content)).toEqual([job(0, 1.5, 1, 60)]);
  });

  it('is refused with the line and column of a bad value', () => {
    expect(() => read(`${CLEAN}6,many,1,1\n`)).toThrow('line 3: cpu is not a number of 0 or more');
  });
});
