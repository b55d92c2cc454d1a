import type { Config } from '../config/types.js';
import type { Tx } from '../ledger/ledger.js';
import { unpricedNodes } from '../ledger/nodes.js';
import { rebookOrphan, unpricedOrphans } from '../ledger/orphans.js';
import { transition } from '../ledger/transition.js';
import type { Footprint, Place } from '../model/caps.js';
import { type Option, readPoolState } from './pool-state.js';

type Holder = Place & Footprint & { type: string | null; machine?: string };

/** The machines that best describe a slot: its own, else those of its type, else any. Its own pool's come first. */
function likeliest(options: readonly Option[], { pool, provisioner, type, machine }: Holder): Option[] {
  const here = options.filter((option) => option.provisioner === provisioner);
  const own = here.filter((option) => option.pool === pool);
  const ofType = (option: Option): boolean => option.machine.type === type;
  const exact = own.filter((option) => option.machine.key === machine);
  return [exact, own.filter(ofType), here.filter(ofType), own].find((found) => found.length) ?? here;
}

/** Fills the gaps in a slot's footprint with the most that it may take. Undefined if that adds nothing. */
function completed(options: readonly Option[], holder: Holder): Footprint | undefined {
  const alike = likeliest(options, holder);
  const most = (unit: keyof Footprint): number | null => {
    const known = alike.flatMap((option) => option[unit] ?? []);
    return holder[unit] ?? (known.length ? Math.max(...known) : null);
  };
  const [cpus, gpus, cost] = [most('cpus'), most('gpus'), most('cost')];
  return cpus === holder.cpus && gpus === holder.gpus && cost === holder.cost ? undefined : { cpus, gpus, cost };
}

/** Books what has become known about nodes and orphans. What was booked before never changes. */
export async function bookUnknowns(tx: Tx, config: Config): Promise<void> {
  const [nodes, orphans] = [await unpricedNodes(tx), await unpricedOrphans(tx)];
  if (!nodes.length && !orphans.length) return;
  const options: Option[] = [];
  for (const pool of config.pools.values()) options.push(...(await readPoolState(tx, config, pool, tx.now)).options);
  await transition(
    tx,
    nodes.flatMap((node) => {
      const patch = completed(options, node);
      return patch ? { node, patch } : [];
    }),
  );
  for (const orphan of orphans) {
    const footprint = completed(options, orphan);
    if (footprint) await rebookOrphan(tx, orphan, footprint);
  }
}
