import type { Config } from '../config/types.js';
import { ceilingOf, describeLimit, headroomOf } from '../fleet/admission.js';
import { nextProbeAt } from '../fleet/boot-brake.js';
import { inUserUnits } from '../fleet/caps.js';
import type { PoolState } from '../fleet/pool-state.js';
import { getMeta } from '../ledger/meta.js';
import { allProblems } from '../ledger/problems.js';
import type { Db } from '../ledger/sql.js';
import { covers, roomFor, used } from '../model/caps.js';
import { fromMicros } from '../model/units.js';
import type { PoolView, ProblemView } from './operations/views.js';
import { timestamp } from './present.js';

async function problemsOf(db: Db, config: Config, state: PoolState, now: number): Promise<ProblemView[]> {
  const { options, counts, row } = state;
  const problems: ProblemView[] = [];
  if (await getMeta(db, 'recovering')) {
    const remedy = 'Nothing is launched or deleted until then. Fix any provisioner that fails to list.';
    problems.push({
      code: 'recovering',
      message: 'The ledger was restored, and not every provisioner has been listed',
      remedy,
    });
  }
  const stored = (await allProblems(db)).flatMap(({ scope, ...problem }): ProblemView[] => {
    const option = options.find((candidate) => covers(scope, candidate));
    return option
      ? [{ ...problem, provisioner: scope.startsWith('provisioner:') ? option.provisioner : undefined }]
      : [];
  });
  problems.push(...stored);

  const probeAt = nextProbeAt(state, config.timing);
  if (probeAt !== undefined) {
    const remedy = `Fix the cause and reload, or run \`muster resume\`. A single node is tried from ${timestamp(probeAt)}.`;
    problems.push({
      code: 'boot_failures',
      message: `Launches are paused, since nodes keep failing. ${row.bootFailure}`,
      remedy,
    });
  }
  for (const { kind, message, remedy, provisioner, until } of state.benches) {
    if (until <= now || problems.some((problem) => problem.message === message)) continue;
    problems.push({ code: kind, message, remedy, provisioner });
  }
  for (const option of options) {
    const room = roomFor(
      state.caps.filter((cap) => cap.unit !== 'nodes' && option[cap.unit] === null),
      [],
      option,
    );
    if (!room.unknown) continue;
    const remedy =
      "Set the machine's costPerHour, cpu and gpu, or let the provisioner read its cloud's catalog and prices.";
    problems.push({
      code: 'unknown_machine',
      message: `${option.machine.key}: ${describeLimit(state, room)}`,
      remedy,
      provisioner: option.provisioner,
    });
  }
  if (counts.orphan) {
    problems.push({
      code: 'orphans',
      message: `${counts.orphan} instance(s) without a node hold slots`,
      remedy: 'See `muster orphans list`.',
    });
  }
  return problems;
}

export async function presentPool(db: Db, config: Config, state: PoolState, now: number): Promise<PoolView> {
  const { pool, counts, usage, wanted } = state;
  const ceiling = ceilingOf(state);
  return {
    name: pool.name,
    minNodes: pool.minNodes,
    maxNodes: pool.maxNodes,
    desired: Math.min(wanted, ceiling.nodes),
    headroom: headroomOf(state).granted,
    counts: {
      pending: counts.waiting + counts.booting,
      registered: counts.idle + counts.busy,
      draining: counts.cordoned + counts.leaving,
      terminating: counts.terminating,
    },
    problems: await problemsOf(db, config, state, now),
    limitedBy: wanted > ceiling.nodes ? ceiling.limitedBy : undefined,
    requested: state.row.requested,
    held: state.held,
    orphans: counts.orphan,
    paused: state.options.every((option) => state.pauses.covers(option)),
    owner: pool.owner,
    costPerHour: fromMicros(usage.reduce((sum, row) => sum + (row.pool === pool.name ? row.cost : 0), 0)),
    caps: state.caps.map((cap) => ({
      path: cap.path,
      unit: cap.unit,
      limit: inUserUnits(cap.unit, cap.limit),
      used: inUserUnits(cap.unit, used(cap, usage)),
    })),
    machines: state.options
      .toSorted((a, b) => a.machine.index - b.machine.index)
      .map(({ machine, offer }) => ({
        provisioner: machine.provisioner.name,
        cloud: machine.provisioner.cloud.name,
        type: machine.type,
        market: machine.market,
        cpu: offer.cpu,
        memoryMib: offer.memory && Math.floor(offer.memory),
        diskMib: offer.disk && Math.floor(offer.disk),
        gpu: offer.gpu,
        arch: offer.arch,
        costPerHour: offer.costPerHour,
      })),
  };
}
