import { resolve } from 'node:path';
import type { CommandGroup } from '../context.js';

export const debugCommands: CommandGroup = (program, context) => {
  program
    .command('debug')
    .description('collect what a bug report needs')
    .command('dump')
    .description('write configuration, state, events, logs and versions to a .tar.gz, with secrets scrubbed')
    .requiredOption('--output <file>', 'the archive to write')
    .action(async ({ output }: { output: string }) => {
      const { writeDump } = await import('../../debug/dump.js');
      const { env, cwd } = context.io;
      const dump = await writeDump(resolve(cwd, output), {
        env,
        cwd,
        configFile: context.configFile,
        connect: () => context.client(),
      });
      for (const { what, why } of dump.missing) context.note(`Could not collect ${what}: ${why}`);
      await context.print(dump, ({ file }) => file);
    });
};
