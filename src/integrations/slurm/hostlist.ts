import { MusterError } from '../../model/errors.js';

export const MAX_NAMES = 100_000;

/** Its message completes "The hostlist …". */
export class HostlistError extends MusterError {
  constructor(readonly problem: string) {
    super('invalid_argument', `The hostlist ${problem}`);
  }
}

const tooMany = (): HostlistError => new HostlistError(`has more than ${MAX_NAMES} names`);

/** What stands between brackets. A range's first number gives the width of all. */
function expandRanges(ranges: string): string[] {
  const numbers: string[] = [];
  for (const range of ranges.split(',')) {
    const [, low, high = low] = /^(\d{1,20})(?:-(\d{1,20}))?$/.exec(range) ?? [];
    if (!low || !high) throw new HostlistError('has something in brackets that is not like 7 or 1-3');
    const [first, last] = [BigInt(low), BigInt(high)];
    if (last < first) throw new HostlistError(`has the range ${range}, which runs backwards`);
    if (last - first >= MAX_NAMES - numbers.length) throw tooMany();
    for (let number = first; number <= last; number++) numbers.push(String(number).padStart(low.length, '0'));
  }
  return numbers;
}

/** The names of a hostlist such as `login,r[0-1]_n[001-010,20]`, each once. */
export function expandHostlist(hostlist: string): string[] {
  // Text outside brackets, and what is inside them, by turns.
  const parts = hostlist.split(/\[([^[\]]*)\]/);
  const names: string[] = [];
  let stems = [''];
  const endName = (): void => {
    for (const stem of stems) if (stem) names.push(stem);
    if (names.length > MAX_NAMES) throw tooMany();
    stems = [''];
  };
  const extend = (endings: string[]): void => {
    if (stems.length * endings.length > MAX_NAMES) throw tooMany();
    stems = stems.flatMap((stem) => endings.map((ending) => stem + ending));
    if ((stems.at(-1)?.length ?? 0) > 255) throw new HostlistError('has a name of more than 255 characters');
  };
  for (const [index, part] of parts.entries()) {
    if (index % 2) extend(expandRanges(part));
    else if (/[[\]]/.test(part)) throw new HostlistError('has a bracket without its pair');
    else {
      for (const [position, text] of part.split(/[\s,]+/).entries()) {
        if (position) endName();
        extend([text]);
      }
    }
  }
  endName();
  return [...new Set(names)];
}
