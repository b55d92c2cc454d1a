import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, it, onTestFinished } from 'vitest';
import type { Caller } from '../../src/service/muster.js';
import type { Input } from '../../src/service/operations/index.js';
import { envOf, folderWith, muster } from '../support/cli.js';
import { grpcClient } from '../support/grpc.js';
import { type ServiceOptions, startInProcess } from '../support/service.js';
import { STREAMS } from '../support/streams.js';
import { createWorld, HOUR, MINUTE } from '../support/world.js';

const GENOMICS: Caller = { name: 'gina', role: 'admin', team: 'genomics' };
const CPU_ONLY: Caller = { name: 'carl', role: 'admin', pools: ['cpu'] };

async function start() {
  const config = {
    teams: { genomics: {}, physics: {} },
    auth: { tokens: [{ name: 'ops', role: 'admin', token: { env: 'OPS' } }] },
    pools: { cpu: { maxNodes: 5 }, gpu: { maxNodes: 5 } },
  };
  const world = await createWorld({ config, env: { OPS: 'the-token-of-ops' }, replicas: 2 });
  return {
    world,
    issue: (input: Partial<Input<'createToken'>> = {}, caller?: Caller) =>
      world.call('createToken', { name: 'ci', role: 'scheduler', ...input }, caller),
    who: (token: string, replica = 1) => world.settle(world.replicas[replica].muster.authenticate(token)),
    names: async (caller?: Caller) => (await world.call('listTokens', {}, caller)).tokens.map(({ name }) => name),
  };
}

describe('an issued token', () => {
  it('is a caller on another replica at once', async () => {
    const { issue, who } = await start();
    const { token } = await issue({ team: 'physics', pools: ['gpu'] });
    expect(await who(token)).toMatchObject({ name: 'ci', role: 'scheduler', team: 'physics', pools: ['gpu'] });
  });

  it('is refused on another replica as soon as it is revoked', async () => {
    const { world, issue, who } = await start();
    const { token } = await issue();
    await who(token);
    await world.call('revokeToken', { name: 'ci' });
    await expect(who(token)).rejects.toMatchObject({ code: 'unauthenticated' });
  });

  it('works until its ttl, and then gives up its name', async () => {
    const { world, issue, who, names } = await start();
    const { token } = await issue({ ttl: '5m' });
    await world.run(5 * MINUTE - 1000);
    await who(token);
    await world.run(1000);
    await expect(who(token)).rejects.toThrow('The token ci has expired');
    expect(await names()).toEqual(['ops']);
    expect(await who((await issue()).token)).toMatchObject({ name: 'ci' });
  });

  it('is refused once its team has left the configuration', async () => {
    const { world, issue, who } = await start();
    const { token } = await issue({ team: 'physics' });
    await world.reload((config) => delete config.teams.physics);
    await expect(who(token)).rejects.toThrow('the team physics, which no longer exists');
  });

  it('costs no write to check', async () => {
    const { world, issue } = await start();
    const { token } = await issue();
    const changes = () => world.sqlite.prepare('select total_changes()').pluck().get();
    const before = changes();
    await world.muster.authenticate(token);
    expect(changes()).toBe(before);
  });

  it('is not needed from the ledger to check a token in the file', async () => {
    const { world, who } = await start();
    world.database.down = true;
    expect(await who('the-token-of-ops')).toMatchObject({ name: 'ops' });
  });

  it('issues none that outlasts it', async () => {
    const { issue, who } = await start();
    const first = await issue({ name: 'guest', role: 'admin', ttl: '1h' });
    expect((await issue({ ttl: '30d' }, await who(first.token))).expiresAt).toBe(first.expiresAt);
  });

  it('issues none in a request that was admitted before it expired', async () => {
    const { world, issue, who } = await start();
    const guest = await who((await issue({ name: 'guest', role: 'admin', ttl: '1h' })).token);
    await world.run(HOUR);
    await expect(issue({}, guest)).rejects.toMatchObject({ code: 'unauthenticated' });
  });
});

describe('a request for a token', () => {
  it.each([
    [{ name: 'ops' }, 'name_taken', 'already a token named ops'],
    [{ name: 'muster' }, 'name_taken', 'reserved'],
    [{ name: 'oidc:ada@example.org' }, 'invalid_argument', 'not a safe name'],
    [{ name: `muster_${'a'.repeat(40)}` }, 'invalid_argument', 'looks like a token'],
    [{ team: 'genomic' }, 'invalid_argument', 'Did you mean genomics?'],
    [{ pools: ['tpu'] }, 'pool_not_found', 'no pool "tpu"'],
    [{ pools: [] }, 'invalid_argument', 'pools'],
    [{ ttl: '0' }, 'invalid_argument', 'must be a duration'],
  ])('with %j is refused, and changes nothing', async (input, code, cause) => {
    const { issue, names } = await start();
    await expect(issue(input)).rejects.toMatchObject({ code, message: expect.stringContaining(cause) });
    expect(await names()).toEqual(['ops']);
  });

  it('gets a name only once, when two replicas are asked together', async () => {
    const { world } = await start();
    const ask = world.replicas.map((replica) =>
      replica.muster.call('createToken', CPU_ONLY, { name: 'x', role: 'viewer' }),
    );
    const outcomes = await world.settle(Promise.allSettled(ask));
    expect(outcomes.map(({ status }) => status).sort()).toEqual(['fulfilled', 'rejected']);
  });

  it('needs an admin', async () => {
    const { issue } = await start();
    await expect(issue({}, { name: 'batch', role: 'scheduler' })).rejects.toMatchObject({ code: 'forbidden' });
  });
});

it.each(['viewer', 'scheduler'] as const)('a %s can neither list nor revoke tokens', async (role) => {
  const { world, issue, names } = await start();
  await issue({ role: 'viewer' });
  const caller = { name: 'batch', role };
  await expect(names(caller)).rejects.toMatchObject({ code: 'forbidden' });
  await expect(world.call('revokeToken', { name: 'ci' }, caller)).rejects.toMatchObject({ code: 'forbidden' });
  expect(await names()).toContain('ci');
});

describe.each([
  ['a team', GENOMICS, { team: 'genomics' }, { team: 'physics' }],
  ['some pools', CPU_ONLY, { pools: ['cpu'] }, { pools: ['cpu', 'gpu'] }],
])('an admin of %s', (_, admin, own, beyond) => {
  it('passes its limits on', async () => {
    const { issue, who } = await start();
    expect(await who((await issue({ role: 'admin' }, admin)).token)).toMatchObject(own);
  });

  it("can't issue beyond them", async () => {
    const { issue } = await start();
    await expect(issue(beyond, admin)).rejects.toMatchObject({ code: 'forbidden' });
  });

  it('lists only the tokens within them', async () => {
    const { issue, names } = await start();
    for (const [name, reach] of Object.entries({ own, beyond, all: {} })) await issue({ name, ...reach });
    expect(await names(admin)).toEqual(['own']);
  });

  it.each(['beyond', 'all', 'ops'])('is told that there is no token %s to revoke', async (name) => {
    const { world, issue } = await start();
    for (const [other, reach] of Object.entries({ beyond, all: {} })) await issue({ name: other, ...reach });
    await expect(world.call('revokeToken', { name }, admin)).rejects.toMatchObject({ code: 'not_found' });
  });
});

it("a team's admin reads of its own team's tokens in the audit log, and of no others", async () => {
  const { world, issue } = await start();
  for (const team of ['genomics', 'physics', undefined]) await issue({ name: team ?? 'all', team });
  const { events } = await world.call('listAudit', { filter: 'type=token.*' }, GENOMICS);
  expect(events).toMatchObject([{ actor: 'admin', message: 'The scheduler token genomics was issued' }]);
});

describe('the file', () => {
  it("can't take an issued token's name", async () => {
    const { world, issue } = await start();
    await issue();
    const reload = world.reload((config) => (config.auth.tokens[0].name = 'ci'));
    await expect(reload).rejects.toThrow('an issued token is already named ci');
  });

  it('alone removes its own tokens', async () => {
    const { world } = await start();
    await expect(world.call('revokeToken', { name: 'ops' })).rejects.toThrow('Change auth.tokens');
  });
});

it('tokens are listed a page at a time', async () => {
  const { world, issue } = await start();
  for (const name of ['zed', 'abe']) await issue({ name });
  const first = await world.call('listTokens', { pageSize: 2 });
  const second = await world.call('listTokens', { pageSize: 2, pageToken: first.nextPageToken });
  expect([first, second].map(({ tokens }) => tokens.map(({ name }) => name))).toEqual([['abe', 'ops'], ['zed']]);
});

async function serve(options: ServiceOptions = {}) {
  const service = await startInProcess(options);
  onTestFinished(() => service.dispose());
  const issue = async (input: object = {}) =>
    (await service.request('POST', '/v1/tokens', { name: 'ci', role: 'admin', ...input })).body.token as string;
  const statusOf = async (token: string) => (await service.request('GET', '/v1/whoami', undefined, { token })).status;
  return { service, issue, statusOf };
}

describe.each(Object.entries(STREAMS))('an event stream over %s', (_, open) => {
  it('ends when its token is revoked, without a later event', async () => {
    const { service, issue } = await serve();
    const { ended } = await open(service, await issue());
    await service.request('DELETE', '/v1/tokens/ci');
    expect(await ended).not.toContain('token.revoked');
  });

  it("outlasts another token's revocation, and ends when its own expires", async () => {
    const { service, issue, statusOf } = await serve();
    await issue({ name: 'other' });
    const token = await issue({ ttl: '3s' });
    const { ended } = await open(service, token);
    await service.request('DELETE', '/v1/tokens/other');
    expect(await ended).toContain('token.revoked');
    expect(await statusOf(token)).toBe(401);
  });

  it.each([
    ['leaves the file', []],
    ['loses its role', [{ name: 'lab', role: 'viewer', token: { env: 'LAB' } }]],
  ])('ends when its token %s', async (_what, tokens) => {
    const config = { auth: { tokens: [{ name: 'lab', role: 'admin', token: { env: 'LAB' } }] } };
    const { service } = await serve({ config, env: { LAB: 'the-token-of-the-lab' } });
    const { ended } = await open(service, 'the-token-of-the-lab');
    service.rewriteConfig({ auth: { tokens } });
    await service.request('POST', '/v1/config/reload');
    expect(await ended).not.toContain('Revision 2');
  });

  it('tells only admins about tokens', async () => {
    const { service, issue } = await serve();
    const { ended } = await open(service, await issue({ role: 'viewer' }));
    await service.stop();
    expect(await ended).not.toContain('token.issued');
  });
});

it('gRPC issues, lists and revokes', async () => {
  const { service, statusOf } = await serve();
  const client = grpcClient(service.grpcAddress, service.token);
  onTestFinished(() => client.close());
  const { token } = await client.call('CreateToken', { name: 'ci', role: 'viewer', pools: ['default'] });
  expect((await client.call('ListTokens')).tokens[1]).toMatchObject({ name: 'ci', pools: ['default'] });
  expect(await statusOf(token)).toBe(200);
  await client.call('RevokeToken', { name: 'ci' });
  expect(await statusOf(token)).toBe(401);
});

it('the command line prints the token alone, then lists and revokes it', async () => {
  const { service, statusOf } = await serve();
  const run = (line: string) => muster(line.split(' '), { env: envOf(service) });
  const token = (await run('tokens create ci --role scheduler --pools default --ttl 90d')).stdout.trim();
  expect(await statusOf(token)).toBe(200);
  expect((await run('tokens')).stdout).toMatch(/^ci +scheduler +- +default +issued +admin +\d{4}-/m);
  await run('tokens revoke ci');
  expect(await statusOf(token)).toBe(401);
});

it('no log, answer, dump or file holds an issued token, even one sent in the wrong place', async () => {
  const { service, issue } = await serve();
  const token = await issue();
  const seen = [];
  for (const path of [`nodes/${token}`, 'tokens', 'audit', 'diagnostics'])
    seen.push((await service.request('GET', `/v1/${path}`, undefined, { token })).text);
  seen.push((await service.request('DELETE', `/v1/tokens/${token}`)).text, service.output());
  const folder = join(service.dir, '.muster');
  for (const name of readdirSync(folder).filter((file) => file.startsWith('ledger')))
    seen.push(readFileSync(join(folder, name), 'latin1'));
  expect(seen.join()).toContain('token.issued');
  expect(seen.join()).not.toContain(token.slice(7));
});

it.each([
  ['does not bring a revoked token back', [], 401],
  ['brings it back with --keep-tokens', ['--keep-tokens'], 200],
])('a restore %s', async (_, flags, status) => {
  const dir = folderWith();
  const { service, issue } = await serve({ dir });
  const run = (...args: string[]) => muster([...args, '--config', service.configFile], { cwd: dir });
  const token = await issue();
  await run('backup', 'b.db');
  await service.request('DELETE', '/v1/tokens/ci');
  await service.stop();
  const { code, stderr } = await run('restore', 'b.db', '--replace', ...flags);
  expect(code, stderr).toBe(0);
  expect(stderr.includes('These tokens no longer work: ci.')).toBe(status === 401);
  expect(await (await serve({ dir })).statusOf(token)).toBe(status);
});
