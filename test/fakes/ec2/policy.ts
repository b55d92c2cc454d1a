import { quoted, readPermissions } from '../model/grants.js';
import { ACCOUNT_ID, REGION } from './account.js';
import { reject } from './wire.js';

interface Statement {
  Effect: string;
  Action: string | string[];
  Resource: string | string[];
  Condition?: Record<string, Record<string, string>>;
}

/** The cluster's name on the page, which each reader replaces with their own. */
const PLACEHOLDER = 'lab';

const { code, rows: table } = readPermissions('aws');
const document: { Statement: Statement[] } = JSON.parse(code);
const rows = new Map(table.map(([label = '', cell]) => [label, quoted(cell)]));

export const arnOf = (kind: string, id: string) => `arn:aws:ec2:${REGION}:${ACCOUNT_ID}:${kind}/${id}`;

function matches(patterns: string | string[], text: string) {
  return [patterns].flat().some((pattern) => new RegExp(`^${pattern.replaceAll('*', '.*')}$`).test(text));
}

/** IAM, for a caller who has what docs/clouds/aws.md says to grant. */
export class Policy {
  /** The rows of the page's table that have been granted too. */
  readonly extras = new Set(rows.keys());

  allows(action: string, resource = '*', context: Record<string, string | undefined> = {}) {
    const holds = ([operator, tests]: [string, Record<string, string>]) => {
      if (operator !== 'StringEquals') throw new Error(`The fake can't evaluate ${operator}`);
      return Object.entries(tests).every(([key, value]) =>
        value === PLACEHOLDER ? context[key] : context[key] === value,
      );
    };
    const grants = ({ Effect, Action, Resource, Condition = {} }: Statement) =>
      Effect === 'Allow' &&
      matches(Action, action) &&
      matches(Resource, resource) &&
      Object.entries(Condition).every(holds);
    // The table grants RunInstances only on a reservation group.
    const inTable = action !== 'ec2:RunInstances' && [...this.extras].some((row) => rows.get(row)?.includes(action));
    return inTable || document.Statement.some(grants);
  }

  demand(action: string, resource = '*', context: Record<string, string | undefined> = {}) {
    if (!this.allows(action, resource, context)) reject('UnauthorizedOperation', denial(action, resource), 403);
  }
}

export function denial(action: string, resource = '*') {
  return (
    `You are not authorized to perform this operation. User: arn:aws:iam::${ACCOUNT_ID}:user/muster is not authorized to ` +
    `perform: ${action} on resource: ${resource} because no identity-based policy allows the ${action} action. ` +
    'Encoded authorization failure message: Zm9v'
  );
}
