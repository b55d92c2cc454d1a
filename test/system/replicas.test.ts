import { setTimeout as sleep } from 'node:timers/promises';
import { afterAll, beforeAll, expect, it, onTestFinished } from 'vitest';
import { LOCK_SPACE, WRITE_LOCK } from '../../src/ledger/postgres-link.js';
import { startEc2 } from '../fakes/ec2.js';
import { ACCESS, ACCESS_ENV, configOnEc2 } from '../support/backup-suite.js';
import { PASSWORD, type Postgres, sqlAt, startPostgres } from '../support/postgres.js';
import { freePort, type Service, send, startInProcess, startService } from '../support/service.js';
import { waitFor } from '../support/wait.js';

let postgres: Postgres;
beforeAll(async () => {
  postgres = await startPostgres();
});
afterAll(() => postgres.dispose());

const token = 'the-token-that-replicas-share';
const CAP = 25;

type Replica = Pick<Service, 'request'>;
const readiness = async (replica: Replica) => (await replica.request('GET', '/readyz')).status;

/** Callers that ask any replica for nodes and give them back, repeating a request until it is answered. */
function startBurst(replicas: Replica[]) {
  const acknowledged = new Map<string, { id: string; nodes: { id: string }[] }>();
  const statuses = new Set<number>();
  let turn = 0;
  let stopped = false;

  function ask(method: string, path: string, body?: object, key?: string) {
    const headers = key ? { 'idempotency-key': key } : undefined;
    // It grows, so that a slow machine is not taken for a frozen replica for ever.
    let patience = 1000;
    return waitFor(`an answer to ${path}`, async () => {
      const replica = replicas[turn++ % replicas.length] as Replica;
      const answer = await Promise.race([replica.request(method, path, body, { headers }), sleep(patience)]);
      if (answer) statuses.add(answer.status);
      else patience *= 3;
      return answer?.status !== 503 && answer;
    });
  }

  async function caller(name: number) {
    for (let round = 0; !stopped; round++) {
      const idempotencyKey = `${name}-${round}`;
      const { status, body } = await ask('POST', '/v1/pools/cpu/scale', { count: 4 }, idempotencyKey);
      if (status === 202) acknowledged.set(idempotencyKey, body);
      await sleep(300);
      const nodes: { id: string }[] = status === 202 ? body.nodes : [];
      await Promise.all(nodes.map(({ id }) => ask('DELETE', `/v1/nodes/${id}?force=true`)));
    }
  }

  const callers = Promise.all(Array.from({ length: 8 }, (_, name) => caller(name)));
  const stop = () => {
    stopped = true;
    return callers;
  };
  return { acknowledged, statuses, ask, stop };
}

it('holds every promise with three processes under a burst, kill -9, SIGSTOP and a database crash', async () => {
  const ec2 = await startEc2({ bootMs: 100, deleteMs: 100, listLagMs: 300 });
  onTestFinished(() => ec2.close());
  const { model } = ec2;
  const url = await postgres.createDatabase();
  const config = configOnEc2(ec2, url, CAP, { poll: '1s', lease: '3s', callTimeout: '3s', settle: '1s' });
  const replicas = await Promise.all(
    [1, 2, 3].map(async (n) => {
      const env = { ...ec2.env, ...ACCESS_ENV, PGAPPNAME: `replica${n}`, MUSTER_LOG_LEVEL: 'debug' };
      const replica = await startService({ config, token, env });
      onTestFinished(replica.dispose);
      return replica;
    }),
  );
  const burst = startBurst(replicas);
  onTestFinished(async () => void (await burst.stop()));
  const progress = (what: string, requests = burst.acknowledged.size, instances = model.all.length) =>
    waitFor(what, () => burst.acknowledged.size > requests + 2 && model.all.length > instances + 4);
  const lease = async () => (await sqlAt(url, "select * from leases where name = 'provisioner:aws'"))[0];

  /** Leaves a launch made and unanswered, and returns what lets the answer go. */
  async function holdALaunch() {
    let release = () => {};
    const { slow } = model.faults.fired;
    model.faults.add({ kind: 'slow', on: 'launch', until: new Promise<void>((resolve) => (release = resolve)) });
    await waitFor('a launch in flight', () => model.faults.fired.slow > slow);
    return release;
  }

  async function holder() {
    const epoch = (await lease())?.epoch;
    const took = (replica: Service) => replica.output().includes(`"lease":"provisioner:aws","epoch":${epoch},`);
    return replicas.find(took);
  }

  async function holdsWriteLock(replica: Service) {
    const [row] = await sqlAt(
      url,
      `select application_name as name from pg_locks join pg_stat_activity using (pid)
       where classid = ${LOCK_SPACE} and objid = ${WRITE_LOCK} and granted and wait_event = 'ClientRead'`,
    );
    return row?.name === replica.env.PGAPPNAME;
  }

  await progress('the burst to begin');
  const killed = await waitFor('a holder of the lease', holder);
  const answerTheDead = await holdALaunch();
  await killed.kill();
  answerTheDead();
  await progress('work after kill -9');
  await killed.restart();

  // It is frozen with the lease and the write lock, and wakes to an answer from the cloud that is no longer its own.
  const frozen = await waitFor('a holder of the lease', holder);
  const answerTheFrozen = await holdALaunch();
  await waitFor('it to be frozen in a transaction', async () => {
    frozen.signal('SIGSTOP');
    if ((await holdsWriteLock(frozen)) && (await holdsWriteLock(frozen))) return true;
    frozen.signal('SIGCONT');
  });
  answerTheFrozen();
  await waitFor('another to take over', async () => ![frozen, undefined].includes(await holder()));
  await progress('work beside a frozen replica');
  frozen.signal('SIGCONT');

  const answerInTheDark = await holdALaunch();
  await postgres.stop();
  answerInTheDark();
  for (const replica of replicas) {
    expect(await readiness(replica)).toBe(503);
    expect((await replica.request('GET', '/healthz')).status).toBe(200);
    const refusal = await replica.request('POST', '/v1/pools/cpu/scale', { count: 1 });
    expect(refusal).toMatchObject({ status: 503, body: { code: 'unavailable' } });
  }
  await postgres.start();
  for (const replica of replicas) await waitFor('readiness', async () => (await readiness(replica)) === 200);
  await progress('work after the database came back');
  await burst.stop();

  for (const [idempotencyKey, { id, nodes }] of burst.acknowledged) {
    const { body } = await burst.ask('GET', `/v1/requests/${id}`);
    expect(body.nodes).toMatchObject(nodes.map((node) => ({ id: node.id })));
    expect((await burst.ask('POST', '/v1/pools/cpu/scale', { count: 4 }, idempotencyKey)).body.id).toBe(id);
  }
  await burst.ask('PUT', '/v1/pools/cpu/size', { desired: CAP });
  await waitFor('a full pool', () => model.liveCount() === CAP);
  await burst.ask('PUT', '/v1/pools/cpu/size', { desired: 0 });
  await waitFor('every slot to be free', async () => (await burst.ask('GET', '/v1/pools/cpu')).body.headroom === CAP);

  expect([model.peak(), model.liveCount(), ec2.leftovers()]).toEqual([CAP, 0, []]);
  const bound = await sqlAt(url, 'select id from instances where "nodeId" is not null');
  expect(bound.map(({ id }) => id).sort()).toEqual(model.all.map(({ id }) => id).sort());
  expect(burst.statuses).toContain(409);
  expect([...burst.statuses].filter((status) => ![200, 202, 409, 503].includes(status))).toEqual([]);
  for (const replica of replicas) {
    expect(await replica.stop()).toBe(0);
    expect(replica.output()).not.toContain(PASSWORD);
    expect(replica.output()).not.toMatch(/"level":"error"|Warning/);
  }
});

async function startReplica(database: string, config: object = {}, env: Record<string, string> = {}) {
  const whole = { database, secretKey: ACCESS.secretKey, timing: { lease: '1s' }, ...config };
  const replica = await startInProcess({ config: whole, token, env: { ...ACCESS_ENV, ...env } });
  onTestFinished(replica.dispose);
  return replica;
}

const poolOf = (maxNodes: number) => ({
  pools: { default: { maxNodes, machines: [{ provisioner: 'local', type: 'process' }] } },
});

it('changes nothing for a replica with a stale file, until that file is reloaded', async () => {
  const url = await postgres.createDatabase();
  const replicas = [await startReplica(url, poolOf(2)), await startReplica(url, poolOf(50))];
  const caps = () =>
    Promise.all(replicas.map(async (one) => (await one.request('GET', '/v1/pools/default')).body.maxNodes));
  expect(await caps()).toEqual([2, 2]);
  await replicas[1]?.request('POST', '/v1/config/reload');
  expect(await caps()).toEqual([50, 50]);
});

it('keeps a replica unready and without work while it lacks a secret', async () => {
  const url = await postgres.createDatabase();
  const config = { bootstrap: { credentials: { depot: { env: 'DEPOT_TOKEN' } } } };
  const first = await startReplica(url, config, { DEPOT_TOKEN: 'a-depot-token' });
  const lacking = await startReplica(url);
  await first.stop();
  expect(await readiness(lacking)).toBe(503);
  const refusal = await lacking.request('POST', '/v1/pools/default/scale', { count: 1 });
  expect(refusal).toMatchObject({ status: 503, text: expect.stringContaining('DEPOT_TOKEN') });
  expect(await sqlAt(url, "select name from leases where holder != ''")).toEqual([]);
  Object.assign(lacking.env, { DEPOT_TOKEN: 'a-depot-token' });
  await waitFor('readiness', async () => (await readiness(lacking)) === 200);
});

it('waits for a database that is away at its start, but not for a wrong password', async () => {
  const url = await postgres.createDatabase();
  await expect(startReplica(url.replace(PASSWORD, 'a-wrong-one'))).rejects.toThrow('password authentication failed');
  await postgres.stop();
  const listen = `127.0.0.1:${await freePort()}`;
  const starting = startReplica(url, { server: { listen } });
  await waitFor('503', async () => (await send(`http://${listen}/readyz`, 'GET')).status === 503);
  await postgres.start();
  expect(await readiness(await starting)).toBe(200);
});
