import fc from 'fast-check';
import { describe, expect, it } from 'vitest';
import { formGangs } from '../../src/integrations/slurm/gangs.js';
import { expandHostlist, HostlistError } from '../../src/integrations/slurm/hostlist.js';

describe('hostlists', () => {
  it.each([
    ['gpu[1-3,7]', 'gpu1 gpu2 gpu3 gpu7'],
    ['n[098-101]', 'n098 n099 n100 n101'],
    ['n[8-010]', 'n8 n9 n10'],
    ['r[0-1]_n[0-1]', 'r0_n0 r0_n1 r1_n0 r1_n1'],
    ['n[1-2][3-4]', 'n13 n14 n23 n24'],
    ['n[1-2]-ib,login', 'n1-ib n2-ib login'],
    [' a,b c,,\nd\t', 'a b c d'],
    ['n[1,1,01],n1', 'n1 n01'],
    ['n[9007199254740993-9007199254740994]', 'n9007199254740993 n9007199254740994'],
  ])('%j is %s', (hostlist, names) => {
    expect(expandHostlist(hostlist).join(' ')).toBe(names);
  });

  it.each([
    ['n[3-1]', 'runs backwards'],
    ['n[1-2', 'without its pair'],
    ['n1]', 'without its pair'],
    ['n[[1]]', 'without its pair'],
    ['n[]', 'not like 7 or 1-3'],
    ['n[a-b]', 'not like 7 or 1-3'],
    ['n[1,]', 'not like 7 or 1-3'],
    ['n[0-99999999999]', 'more than 100000 names'],
    ['a[0-999]b[0-999]c[0-999]', 'more than 100000 names'],
    ['a[1-60000],b[1-60000]', 'more than 100000 names'],
  ])('%j is refused', (hostlist, cause) => {
    expect(() => expandHostlist(hostlist)).toThrow(cause);
  });

  it('gives back any set of numbers that was written as ranges', () => {
    const numbers = fc.uniqueArray(fc.nat(150), { minLength: 1, maxLength: 100 });
    const roundTrip = fc.property(numbers, fc.nat(4), (values, width) => {
      const pad = (value: number) => String(value).padStart(width, '0');
      const sorted = values.toSorted((a, b) => a - b);
      const ends = sorted.filter((value) => !values.includes(value + 1));
      const ranges = sorted
        .filter((value) => !values.includes(value - 1))
        .map((low, at) => `${pad(low)}-${pad(ends[at])}`);
      expect(expandHostlist(`n[${ranges}]`)).toEqual(sorted.map((value) => `n${pad(value)}`));
    });
    fc.assert(roundTrip, { seed: 7 });
  });

  it('gives plain names or a clear refusal for any text', () => {
    const total = fc.property(fc.string({ unit: fc.constantFrom(...'n019[],- ') }), (text) => {
      try {
        return expandHostlist(text).every((name) => /^[^[\], ]+$/.test(name));
      } catch (error) {
        return error instanceof HostlistError;
      }
    });
    fc.assert(total, { seed: 7, numRuns: 2000 });
  });
});

it('makes one gang of jobs that share nodes, and has each name once', () => {
  const jobs = ['ab', 'cd', 'bc', 'ef', 'gz'].map((job) => [...job]);
  const { gangs, singles } = formGangs([...'abcdefgh'], jobs);
  expect(gangs.map((gang) => gang.toSorted().join(''))).toEqual(['abcd', 'ef']);
  expect(singles).toEqual(['g', 'h']);
});
