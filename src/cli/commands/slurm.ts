import { fileURLToPath } from 'node:url';
import type { Command } from 'commander';
import type { Controller } from '../../integrations/slurm/controller/controller.js';
import { readResumeFile } from '../../integrations/slurm/controller/resume-file.js';
import { expandHostlist } from '../../integrations/slurm/hostlist.js';
import type { PoolLayout } from '../../integrations/slurm/protocol.js';
import { MusterError, messageOf } from '../../model/errors.js';
import { parseDuration } from '../../model/units.js';
import type { CommandGroup, Context } from '../context.js';
import { duration } from '../options.js';
import { safeLine } from '../terminal.js';

type Program = (controller: Controller, names: string[], limit?: number) => Promise<unknown>;

const WRAPPERS = fileURLToPath(new URL('../../../bin', import.meta.url));

export const slurmCommands: CommandGroup = (program, context) => {
  const slurm = program.command('slurm').description("be Slurm's power-saving programs");

  function addProgram(name: string, description: string, timeout: string, run: Program): Command {
    return slurm
      .command(name)
      .description(description)
      .argument('<hostlist>', 'such as cpu-[001-004]')
      .option('--timeout <duration>', `give up after this long, in place of Slurm's ${timeout}`, duration)
      .action(async (hostlist: string, options: { timeout?: string }) => {
        const names = expandHostlist(hostlist);
        if (!names.length) throw new MusterError('invalid_argument', 'The hostlist has no names');
        await controlling(context, (controller) => run(controller, names, parseDuration(options.timeout ?? '')));
        await context.print({ names, ok: context.exitCode === 0 }, () => '');
      });
  }

  addProgram(
    'resume',
    'start nodes, and stay until each is up or DOWN',
    'ResumeTimeout',
    async (controller, names, limit) => {
      const jobs = jobsOf(context);
      await (await import('../../integrations/slurm/controller/resume.js')).resume(controller, names, jobs, limit);
    },
  );
  addProgram('suspend', 'delete nodes', 'SuspendTimeout', async (...args) =>
    (await import('../../integrations/slurm/controller/suspend.js')).suspend(...args),
  );
  addProgram('fail', 'delete nodes that did not come up in time, and say why', 'SuspendTimeout', async (...args) =>
    (await import('../../integrations/slurm/controller/suspend.js')).fail(...args),
  );

  slurm
    .command('sync')
    .description('set lost nodes DOWN, and delete those that Slurm has powered down; run it every minute')
    .option('--retry-after <duration>', 'offer Slurm a node again this long after Muster set it DOWN', duration, '10m')
    .action(async ({ retryAfter }: { retryAfter: string }) => {
      const { sync } = await import('../../integrations/slurm/controller/sync.js');
      await controlling(context, (controller) => sync(controller, parseDuration(retryAfter) ?? 0));
      await context.print({ ok: context.exitCode === 0 }, () => '');
    });

  slurm
    .command('config')
    .description('print the lines for slurm.conf')
    .action(async () => {
      const { renderSlurmConf, warningsOf } = await import('../../integrations/slurm/slurm-conf.js');
      const pools = await layouts(context);
      if (!pools.length) {
        throw new MusterError('invalid_config', 'No pool is for Slurm. Give one slurm: { nodes: "cpu-[001-100]" }');
      }
      context.warn(pools.flatMap(warningsOf));
      const text = renderSlurmConf(pools, WRAPPERS);
      await context.printFile({ pools, text }, text);
    });
};

async function controlling<T>(context: Context, work: (controller: Controller) => Promise<T>): Promise<T> {
  const [{ withController }, { findService }] = await Promise.all([
    import('../../integrations/slurm/controller/open.js'),
    import('../connect.js'),
  ]);
  const note = (text: string): void => context.note(safeLine(text));
  const fail = (text: string): void => {
    note(text);
    context.exitCode = 1;
  };
  const { io, configFile } = context;
  return withController({ env: io.env, findService: () => findService(io, configFile), note, fail }, work);
}

function jobsOf(context: Context): string[][] {
  const file = context.io.env.SLURM_RESUME_FILE;
  try {
    return file ? readResumeFile(file) : [];
  } catch (error) {
    context.warn([`SLURM_RESUME_FILE can't be used, so no nodes are launched as a gang: ${messageOf(error)}`]);
    return [];
  }
}

/** From the file, so that Slurm can be set up first. Only the service knows the sizes in a cloud's catalog. */
async function layouts(context: Context): Promise<PoolLayout[]> {
  const served = async (): Promise<PoolLayout[]> => (await controlling(context, ({ ask }) => ask('layout', {}))).pools;
  const file = context.io.env.MUSTER_URL ? context.configFile : context.fileToInspect;
  if (!file) return served();
  const [{ loadOffline }, { slurmPools }, { assuredSize, layoutOf }] = await Promise.all([
    import('../../setup/validate.js'),
    import('../../integrations/slurm/settings.js'),
    import('../../integrations/slurm/slurm-conf.js'),
  ]);
  const written = slurmPools((await loadOffline(file, context.io)).config).map((it) =>
    layoutOf(
      it,
      it.pool.machines.map((machine) => assuredSize(machine, machine)),
    ),
  );
  const known = written.every(({ cpus, memoryMib }) => cpus && memoryMib) ? [] : await served().catch(() => []);
  return written.map((pool) => {
    const other = known.find(({ name }) => name === pool.name);
    const { cpus = other?.cpus, memoryMib = other?.memoryMib, gpus = other?.gpus } = pool;
    return { ...pool, cpus, memoryMib, gpus };
  });
}
