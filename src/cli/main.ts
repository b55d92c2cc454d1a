import { Command } from 'commander';

const program = new Command('muster').option('--config <file>', 'the configuration file');
program.command('serve').action(async () => {
  const { serve } = await import('../server/serve.js');
  await serve({ configFile: program.opts<{ config?: string }>().config });
});
await program.parseAsync();
