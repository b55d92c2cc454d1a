import { type CommandGroup, USUAL_CONFIG_FILE } from '../context.js';

export const serveCommand: CommandGroup = (program, context) => {
  program
    .command('serve')
    .description('run the service; with no --config, on loopback with a pool of local nodes')
    .action(async () => {
      if (context.fileToInspect !== context.configFile) {
        context.note(`Ignoring ${USUAL_CONFIG_FILE}. To serve it, add --config ${USUAL_CONFIG_FILE}`);
      }
      const { serve } = await import('../../server/serve.js');
      await serve({ configFile: context.configFile });
    });
};
