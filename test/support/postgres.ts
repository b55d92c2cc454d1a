import { type ChildProcess, execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { chownSync, existsSync, mkdtempSync, readdirSync, rmSync, writeFileSync } from 'node:fs';
import { type AddressInfo, connect, createServer, type Socket } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { promisify } from 'node:util';
import pg from 'pg';
import { findProgram } from './programs.js';
import { freePort } from './service.js';
import type { KeyPair } from './tls.js';
import { waitFor } from './wait.js';

export const PASSWORD = 'pg-canary-7c41d9e2b6';
const DEBIAN = '/usr/lib/postgresql';
const NOBODY = { uid: 65534, gid: 65534 };

function program(name: string) {
  const versions = existsSync(DEBIAN) ? readdirSync(DEBIAN).sort((a, b) => Number(b) - Number(a)) : [];
  const path = findProgram(
    name,
    versions.map((version) => join(DEBIAN, version, 'bin')),
  );
  if (!path) throw new Error(`Missing program: ${name}, of PostgreSQL 15 or later. .ci/install installs it.`);
  return path;
}

/** Runs statements on a connection of their own, and returns the rows of the last. */
export async function sqlAt(url: string, ...statements: string[]) {
  const client = new pg.Client(url).on('error', () => {});
  await client.connect();
  try {
    let rows: pg.QueryResultRow[] = [];
    for (const statement of statements) ({ rows } = await client.query(statement));
    return rows;
  } finally {
    await client.end();
  }
}

/** A server on loopback. Its locale, isolation and durability are the defaults that suit a ledger least. */
export async function startPostgres({ durable = false, tls }: { durable?: boolean; tls?: KeyPair } = {}) {
  const dir = mkdtempSync(join(tmpdir(), 'muster-pg-'));
  const data = join(dir, 'data');
  const isRoot = process.getuid?.() === 0;
  const options = { cwd: dir, env: { LC_ALL: 'C' }, ...(isRoot && NOBODY) };
  if (isRoot) chownSync(dir, NOBODY.uid, NOBODY.gid);
  writeFileSync(join(dir, 'password'), PASSWORD, { mode: 0o644 });
  const flags = '-U boss -A scram-sha-256 --pwfile=password -E UTF8 --locale-provider=icu --icu-locale=en-US --no-sync';
  await promisify(execFile)(program('initdb'), ['-D', data, ...flags.split(' ')], options);

  if (tls) {
    for (const [name, text] of Object.entries({ 'server.crt': tls.cert, 'server.key': tls.key })) {
      writeFileSync(join(data, name), text, { mode: 0o600 });
      if (isRoot) chownSync(join(data, name), NOBODY.uid, NOBODY.gid);
    }
    // Only the test's own administrator may do without TLS.
    const rules = ['host all boss 127.0.0.1/32 scram-sha-256', 'hostssl all all 127.0.0.1/32 scram-sha-256'];
    writeFileSync(join(data, 'pg_hba.conf'), `${rules.join('\n')}\n`);
  }

  const port = await freePort();
  const settings = {
    port,
    listen_addresses: '127.0.0.1',
    unix_socket_directories: '',
    ssl: tls ? 'on' : 'off',
    // In tests, only the process is ever killed, never the machine.
    fsync: durable ? 'on' : 'off',
    synchronous_commit: 'off',
    default_transaction_isolation: 'serializable',
  };
  const urlOf = (database: string, user = 'muster') => `postgres://${user}:${PASSWORD}@127.0.0.1:${port}/${database}`;
  const admin = (...statements: string[]) => sqlAt(urlOf('postgres', 'boss'), ...statements);
  let server: ChildProcess | undefined;
  let databases = 0;

  async function start() {
    const args = Object.entries(settings).flatMap(([key, value]) => ['-c', `${key}=${value}`]);
    server = spawn(program('postgres'), ['-D', data, ...args], { ...options, stdio: 'ignore' });
    await waitFor('PostgreSQL to start', () => admin('select 1'));
  }

  /** As a crash does: with no checkpoint, and no goodbye. */
  async function stop() {
    const running = server;
    server = undefined;
    if (running?.kill('SIGQUIT')) await once(running, 'exit');
  }

  await start();
  await admin('set synchronous_commit = on', `create role muster login password '${PASSWORD}'`);
  return {
    port,
    urlOf,
    admin,
    start,
    stop,
    /** The URL of a new database, whose owner has no other rights. */
    async createDatabase(more = '') {
      const name = `ledger${++databases}`;
      await admin('set synchronous_commit = on', `create database ${name} owner muster ${more}`);
      return urlOf(name);
    },
    async dispose() {
      await stop();
      rmSync(dir, { recursive: true, force: true });
    },
  };
}

export type Postgres = Awaited<ReturnType<typeof startPostgres>>;

/** PgBouncer before a test's server, with these lines in its `[pgbouncer]` section. */
export async function startPgBouncer(target: Postgres, settings: Record<string, string | number>) {
  const path = findProgram('pgbouncer', ['/usr/sbin']);
  if (!path) throw new Error('Missing program: pgbouncer. .ci/install installs it.');
  const dir = mkdtempSync(join(tmpdir(), 'muster-pgbouncer-'));
  const isRoot = process.getuid?.() === 0;
  if (isRoot) chownSync(dir, NOBODY.uid, NOBODY.gid);
  const port = await freePort();
  const own = { listen_addr: '127.0.0.1', listen_port: port, unix_socket_dir: '', auth_file: 'users' };
  const lines = Object.entries({ ...own, auth_type: 'scram-sha-256', ...settings }).map((pair) => pair.join(' = '));
  const databases = `[databases]\n* = host=127.0.0.1 port=${target.port}`;
  writeFileSync(join(dir, 'pgbouncer.ini'), `${databases}\n[pgbouncer]\n${lines.join('\n')}\n`, { mode: 0o644 });
  writeFileSync(join(dir, 'users'), `"muster" "${PASSWORD}"\n`, { mode: 0o644 });
  const through = (url: string) => url.replace(`:${target.port}/`, `:${port}/`);
  let pooler: ChildProcess | undefined;

  async function start() {
    pooler = spawn(path as string, ['pgbouncer.ini'], { cwd: dir, stdio: 'ignore', ...(isRoot && NOBODY) });
    await waitFor('PgBouncer to start', () => sqlAt(through(target.urlOf('postgres')), 'select 1'));
  }
  async function stop() {
    if (pooler?.kill('SIGKILL')) await once(pooler, 'exit');
    pooler = undefined;
  }
  await start();
  return { through, start, stop, dispose: () => stop().then(() => rmSync(dir, { recursive: true, force: true })) };
}

/** A network between a client and a test's server. Once cut, what is connected stays silent for good. */
export async function startRelay(target: number) {
  const sockets = new Set<Socket>();
  const flights: string[] = [];
  let cut = false;
  const keep = (socket: Socket) => {
    sockets.add(socket);
    return socket.on('error', () => {});
  };
  const relay = createServer((near) => {
    keep(near);
    if (cut) return;
    const far = keep(connect(target, '127.0.0.1'));
    near.pipe(far).pipe(near);
    near.on('data', (flight) => flights.push(String(flight)));
  }).listen(0, '127.0.0.1');
  await once(relay, 'listening');
  return {
    through: (url: string) => url.replace(`:${target}/`, `:${(relay.address() as AddressInfo).port}/`),
    /** What clients have sent, by each write to a socket. */
    flights,
    cut() {
      cut = true;
      for (const socket of sockets) socket.unpipe().pause();
    },
    mend() {
      cut = false;
    },
    close() {
      relay.close();
      for (const socket of sockets) socket.destroy();
    },
  };
}
