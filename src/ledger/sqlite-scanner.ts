import { once } from 'node:events';
import { createRequire } from 'node:module';
import { Worker } from 'node:worker_threads';
import Database from 'better-sqlite3';
import { MusterError } from '../model/errors.js';
import { type Driver, type Query, withWholeCharacters } from './driver.js';
import { inTurns, translate } from './sqlite.js';

type Question = { sql: string; parameters: unknown[] };
type Answer = { rows: unknown[] } | { code: string; message: string };

/** The thread's whole program. It is passed as text, so it may use nothing else of this file but types. */
function answerQuestions(require: NodeJS.Require): void {
  const { parentPort, workerData }: typeof import('node:worker_threads') = require('node:worker_threads');
  const { library, path }: { library: string; path: string } = workerData;
  let database: Database.Database | undefined;
  parentPort?.on('message', (question: Question | 'close') => {
    if (question === 'close') {
      database?.close();
      return parentPort.close();
    }
    try {
      database ??= new (require(library) as typeof Database)(path, { readonly: true });
      const statement = database.prepare(question.sql).bind(question.parameters);
      if (!statement.reader) statement.run();
      parentPort.postMessage({ rows: statement.reader ? statement.all() : [] } satisfies Answer);
    } catch (error) {
      const { code = '', message } = error as NodeJS.ErrnoException;
      parentPort.postMessage({ code, message } satisfies Answer);
    }
  });
}

/** A statement keeps its thread until it ends. So scans get a thread and a connection of their own, at the first one. */
export function withScanner(driver: Driver, path: string): Driver {
  const workerData = { library: createRequire(import.meta.url).resolve('better-sqlite3'), path };
  const [inTurn, askInTurn] = [inTurns(), inTurns()];
  let thread: Worker | undefined;
  let isClosing = false;

  async function ask<R>(sql: string, parameters: readonly unknown[] = []): Promise<R[]> {
    thread ??= new Worker(`(${answerQuestions})(require)`, { eval: true, execArgv: [], workerData }).once(
      'exit',
      () => {
        thread = undefined;
      },
    );
    thread.postMessage({ sql, parameters: parameters.map(withWholeCharacters) } satisfies Question);
    const [answer] = (await once(thread, 'message')) as [Answer];
    if ('rows' in answer) return answer.rows as R[];
    throw translate(new Database.SqliteError(answer.message, answer.code));
  }
  const query: Query = (sql, parameters) => askInTurn(() => ask(sql, parameters));

  return {
    ...driver,
    scan: (fn) =>
      inTurn(async () => {
        if (isClosing) throw new MusterError('unavailable', 'The service is stopping');
        await query('begin');
        // A fault may have ended the transaction already.
        return fn(query).finally(() => query('rollback').catch(() => undefined));
      }),
    async close() {
      isClosing = true;
      await inTurn(async () => {
        thread?.postMessage('close');
        if (thread) await once(thread, 'exit');
      });
      await driver.close();
    },
  };
}
