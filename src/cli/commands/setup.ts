import { writeFileSync } from 'node:fs';
import { resolve } from 'node:path';
import { MusterError } from '../../model/errors.js';
import type { Gap, InitOptions } from '../../setup/init.js';
import { type CommandGroup, USUAL_CONFIG_FILE } from '../context.js';
import { section } from '../format.js';
import { keyValue } from '../options.js';
import { safeLine } from '../terminal.js';
import { addDoctor } from './doctor.js';

export const setupCommands: CommandGroup = (program, context) => {
  program
    .command('init')
    .description('write a commented starting configuration; it never overwrites a file')
    .argument('[file]', 'else the one of --config, or ./muster.yaml; - for stdout')
    .requiredOption('--cloud <name>', 'such as aws, azure, gcp, oci, ovh or local')
    .option('--public-url <url>', 'an https address at which nodes can reach this machine, to have them join')
    .option('--set <key=value>', 'a key of the provisioner, such as region=eu-west-1; may be repeated', keyValue)
    .option('--offline', "don't ask the account for the values that the file needs")
    .action(async (given: string | undefined, options: InitOptions) => {
      const { starterConfig } = await import('../../setup/init.js');
      const { yaml, gaps, trouble } = await starterConfig(options, context.io);
      const name = given ?? context.configFile ?? USUAL_CONFIG_FILE;
      if (name === '-') await context.printFile({ yaml, gaps }, yaml);
      else {
        const file = resolve(context.io.cwd, name);
        writeNewFile(file, yaml);
        await context.print({ file, gaps }, () => file);
      }
      if (trouble) context.note(`${safeLine(trouble)}.`);
      if (gaps.length)
        context.note(section('Fill these in, where the file says FILL IN', gaps.map(describeGap).join('\n')));
      if (name !== '-') context.note(`Check it with: muster doctor --config ${name}`);
    });

  addDoctor(program, context);

  program
    .command('render')
    .description("print the user data of a pool's first machine, with secrets masked; it needs no service")
    .argument('<pool>')
    .action(async (pool: string) => {
      const { renderPool } = await import('../../setup/render.js');
      const userData = await renderPool(context.fileToInspect, pool, context.io, (warning) => context.warn([warning]));
      await context.printFile({ pool, userData }, userData);
    });
};

function writeNewFile(file: string, text: string): void {
  try {
    writeFileSync(file, text, { flag: 'wx' });
  } catch (error) {
    const { code } = error as NodeJS.ErrnoException;
    const flaw = code === 'EEXIST' ? 'exists, and was left as it is' : `can't be written (${code})`;
    throw new MusterError('invalid_argument', `${file} ${flaw}. Name another file`);
  }
}

function describeGap({ key, choices }: Gap): string {
  if (!choices) return key;
  return choices.length ? section(`${key}, with one of`, choices.join('\n')) : `${key}: the account has none yet`;
}
