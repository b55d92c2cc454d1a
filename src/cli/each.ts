import { ClientError } from '../client/errors.js';
import type { Context } from './context.js';
import { describeFailure, exitCodeOf } from './failure.js';
import { type Columns, table } from './format.js';

/**
 * Acts on each id in turn, and goes on past one that is refused.
 * One id prints as the service answered; several print as a list under `field`.
 */
export async function actOnEach<Row>(
  context: Context,
  ids: string[],
  { field, columns }: { field: string; columns: Columns<Row> },
  act: (id: string) => Promise<Row>,
): Promise<void> {
  const rows: Row[] = [];
  try {
    for (const id of ids) {
      try {
        rows.push(await act(id));
      } catch (error) {
        const refused = error instanceof ClientError && error.status !== undefined && error.code !== 'unauthenticated';
        if (ids.length === 1 || !refused) throw error;
        context.note(`muster: ${id}: ${describeFailure(error)}`);
        context.exitCode = exitCodeOf(error);
      }
    }
  } finally {
    if (rows.length) await context.print(ids.length === 1 ? rows[0] : { [field]: rows }, () => table(rows, columns));
  }
}
