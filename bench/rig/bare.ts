// The baseline: a Fastify route that commits one SQLite row durably.
import Database from 'better-sqlite3';
import { fastify } from 'fastify';

const database = new Database(process.argv[2]);
database.exec(
  'pragma journal_mode = wal; pragma synchronous = full; create table requests (id integer primary key, count integer)',
);
const insert = database.prepare('insert into requests (count) values (?)');

const app = fastify();
app.post<{ Body: { count: number } }>('/*', (request) => ({ id: insert.run(request.body.count).lastInsertRowid }));
process.send?.(await app.listen({ host: '127.0.0.1', port: 0 }));
process.on('disconnect', () => process.exit());
