import { z } from 'zod';
import { flag, refuse, text } from '../../config/fields.js';
import type { Config, Pool } from '../../config/types.js';
import { nodeName } from '../../service/operations/pools.js';
import { expandHostlist, HostlistError } from './hostlist.js';

export const KEY = 'slurm';

/** A class, so that the search for secrets in a configuration doesn't walk through every name. */
class NodeRange {
  readonly #names: ReadonlySet<string>;
  readonly hostlist: string;

  constructor(hostlist: string) {
    this.#names = new Set(expandHostlist(hostlist));
    this.hostlist = hostlist
      .split(/[\s,]+/)
      .filter(Boolean)
      .join(',');
  }

  get names(): ReadonlySet<string> {
    return this.#names;
  }
}

const EXAMPLE = 'Write a hostlist such as "cpu-[001-100]"';

const nodes = text.transform((value, context) => {
  try {
    const range = new NodeRange(value);
    if (range.names.size && [...range.names].every((name) => nodeName.safeParse(name).success)) return range;
    return refuse(context, `must give host names, of at most 63 letters, digits and ._-. ${EXAMPLE}`);
  } catch (error) {
    if (!(error instanceof HostlistError)) throw error;
    return refuse(context, `${error.problem}. ${EXAMPLE}`);
  }
});

export const slurmSchema = z
  .strictObject({
    nodes: nodes.describe("The Slurm names of the pool's nodes, as a hostlist."),
    gangs: flag.default(true).describe("Launch a job's nodes whole, on one machine in one zone."),
  })
  .describe('Slurm alone sizes this pool.');

export interface SlurmPool extends z.output<typeof slurmSchema> {
  pool: Pool;
}

export function slurmPools(config: Config): SlurmPool[] {
  return [...config.pools.values()].flatMap((pool) => {
    const settings = pool.integrations.get(KEY) as z.output<typeof slurmSchema> | undefined;
    return settings ? [{ ...settings, pool }] : [];
  });
}
