import { readFile } from 'node:fs/promises';
import { resolve } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { parseDocument, visit } from 'yaml';
import type { Input } from '../client/index.js';
import { markAmbiguous, settleAmbiguous } from '../config/ambiguous.js';
import { decodeText, toLf } from '../config/encoding.js';
import { describeFileError } from '../config/paths.js';
import { isMapping } from '../config/values.js';
import { MusterError, messageOf } from '../model/errors.js';
import type { Io } from './context.js';

type Tasks = Input<'putDemand'>['tasks'];

/** As in the configuration, a label's `12.10` stays as written, or it would match no pool's. */
function parseAsWritten(text: string): unknown {
  const document = parseDocument(text, { merge: true, logLevel: 'error' });
  if (document.errors[0]) throw document.errors[0];
  visit(document, { Scalar: (role, node) => (role === 'key' ? undefined : markAmbiguous(node)) });
  return settleAmbiguous(document.toJS());
}

/** Takes a list of tasks, or the body of a demand. The service checks the tasks themselves. */
export async function readTasks(io: Io, file: string, { dryRun }: { dryRun: boolean }): Promise<Tasks> {
  const refusal = (flaw: string): MusterError =>
    new MusterError('invalid_argument', `${file === '-' ? 'The input' : file} ${flaw}`);
  const bytes = await (file === '-' ? buffer(io.stdin()) : readFile(resolve(io.cwd, file))).catch((error: unknown) => {
    throw refusal(describeFileError(error));
  });
  let document: unknown;
  try {
    document = parseAsWritten(toLf(decodeText(bytes)));
  } catch (error) {
    throw refusal(`is neither YAML nor JSON: ${messageOf(error)}`);
  }
  // Ignoring `dryRun` or `ttl` would buy what the file's author did not mean to.
  const ignored =
    isMapping(document) && !dryRun && Object.keys(document).find((key) => key === 'dryRun' || key === 'ttl');
  if (ignored) throw refusal(`sets ${ignored}. Remove it, and use ${ignored === 'ttl' ? '--ttl' : '`muster plan`'}`);
  const tasks = isMapping(document) ? document.tasks : document;
  if (!Array.isArray(tasks))
    throw refusal('must hold a list of tasks, such as "tasks: [{ count: 4, cpu: 2, memory: 4Gi }]"');
  return tasks.map((task) => (isMapping(task) ? { count: 1, ...task } : task));
}
