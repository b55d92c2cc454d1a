import { Option } from 'commander';
import type { Input, TokenView } from '../../client/index.js';
import { ROLES } from '../../model/states.js';
import type { CommandGroup } from '../context.js';
import { actOnEach } from '../each.js';
import type { Columns } from '../format.js';
import { commaList, defaultList, duration, type PageOptions, printList } from '../options.js';

const TOKEN_COLUMNS: Columns<TokenView> = {
  NAME: (token) => token.name,
  ROLE: (token) => token.role,
  TEAM: (token) => token.team,
  POOLS: (token) => token.pools?.join(','),
  SOURCE: (token) => token.source,
  'ISSUED BY': (token) => token.createdBy,
  EXPIRES: (token) => token.expiresAt,
};
const TOKEN_LIST = { operation: 'listTokens', field: 'tokens', columns: TOKEN_COLUMNS } as const;

export const tokenCommands: CommandGroup = (program, context) => {
  const tokens = program.command('tokens').description('issue, list and revoke tokens');

  defaultList(tokens)
    .description("list the issued tokens and the configuration's, without their values")
    .action((options: PageOptions) => printList(context, TOKEN_LIST, options));

  tokens
    .command('create')
    .description('issue a token and print it; it is never shown again')
    .argument('<name>', 'shown in the audit log')
    .addOption(new Option('--role <role>', 'what it may do').choices(ROLES).makeOptionMandatory())
    .option('--team <name>', 'the team that it orders for, and sees; by default your own')
    .option('--pools <names>', 'the only pools that it may use, with commas; by default your own', commaList)
    .option('--ttl <duration>', 'it expires after this long, such as 90d', duration)
    .action(async (name: string, options: Omit<Input<'createToken'>, 'name'>) => {
      const issued = await (await context.client()).createToken({ name, ...options });
      await context.print(issued, ({ token }) => token);
      const until = issued.expiresAt ? `expires at ${issued.expiresAt}` : 'works until it is revoked';
      context.note(`Keep it now: Muster stores only its hash. It ${until}.`);
    });

  tokens
    .command('revoke')
    .description('revoke an issued token at once; its orders and nodes stay')
    .argument('<name...>')
    .action(async (names: string[]) => {
      const client = await context.client();
      await actOnEach(context, names, TOKEN_LIST, (name) => client.revokeToken({ name }));
    });
};
