import { readdirSync, readFileSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { gunzipSync } from 'node:zlib';
import { extract } from 'tar';
import { describe, expect, it, onTestFinished } from 'vitest';
import { parse, stringify } from 'yaml';
import { envOf, folderWith, muster } from '../support/cli.js';
import { mockApi } from '../support/mock-api.js';
import { startInProcess } from '../support/service.js';

/** Each holds `CANARY`, and characters that every encoding changes. */
const canary = (name: string) => `${name}+CANARY/0123456789~?`;

const encodings = (text: string) => [
  text,
  encodeURIComponent(text),
  Buffer.from(text).toString('hex'),
  ...['', 'a', 'ab'].map((prefix) => Buffer.from(`${prefix}${text}!`).toString('base64')),
  Buffer.from(text).toString('base64url'),
];

/** The word in plain text, in hex, and in base64 at each alignment. */
const TRACES = /CANARY|43414e415259|Q0FOQVJZ|NBTkFSW|DQU5BUl/;

async function dump(cwd: string, env: Record<string, string | undefined>, ...more: string[]) {
  const result = await muster(['debug', 'dump', '--output', 'dump.tar.gz', '-o', 'json', ...more], { cwd, env });
  expect(result.code, result.stderr).toBe(0);
  const file = join(cwd, 'dump.tar.gz');
  const unpacked = folderWith();
  await extract({ file, cwd: unpacked, strip: 1 });
  const files = Object.fromEntries(
    readdirSync(unpacked).map((name) => [name, readFileSync(join(unpacked, name), 'utf8')]),
  );
  expect(statSync(file).mode & 0o777).toBe(0o600);
  const lines = `${gunzipSync(readFileSync(file))}${result.stdout}${result.stderr}`.split('\n');
  expect(lines.filter((line) => TRACES.test(line))).toEqual([]);
  return { files, ...JSON.parse(result.stdout) };
}

describe('muster debug dump', () => {
  it('has a detector that sees every encoding', () => {
    for (const form of encodings(canary('x'))) expect(form).toMatch(TRACES);
  });

  it('holds the state of a real service, and none of its secrets', async () => {
    const secrets = ['credential', 'file', 'scheduler', 'key'].map((name) => canary(name).repeat(2));
    const [credential = '', file = '', scheduler = '', key = ''] = secrets;
    const pasted = secrets.flatMap(encodings);
    const service = await startInProcess({
      token: canary('admin').repeat(2),
      env: { DEPOT: credential, BATCH: scheduler, SEAL: key },
      files: { depot: `${file}\n` },
      config: {
        secretKey: { env: 'SEAL' },
        auth: { tokens: [{ name: 'batch', role: 'scheduler', token: { env: 'BATCH' } }] },
        bootstrap: {
          credentials: { one: { env: 'DEPOT' }, two: { file: 'depot' } },
          env: { API_TOKEN: canary('env'), MIRROR: `https://me:${encodeURIComponent(canary('url'))}@mirror.invalid/` },
          steps: [{ name: 'pasted', run: `: ${pasted.map((text) => `'${text}'`).join(' ')}` }],
        },
      },
    });
    onTestFinished(service.dispose);
    await service.request('POST', '/v1/pause', {});
    const annotations = { ...pasted, job: 'align-7', 'db-password': canary('annotation'), [credential]: 'as a key' };
    expect((await service.request('POST', '/v1/pools/default/scale', { count: 1, annotations })).status).toBe(202);

    const { MUSTER_TEST_ADMIN_TOKEN } = service.env;
    const beside = { MUSTER_TEST_ADMIN_TOKEN, DEPOT: credential, BATCH: scheduler, SEAL: key };
    const near = await dump(service.dir, beside, '--config', service.configFile);
    expect(near.missing).toEqual([]);
    expect(parse(near.files['config-file.yaml']).bootstrap.credentials.one).toEqual({ env: 'DEPOT' });
    expect(JSON.parse(near.files['versions.json']).service.nodeVersion).toContain(process.versions.node);

    // From another machine, only the service knows the values.
    const far = await dump(folderWith(), envOf(service));
    expect(far.missing).toEqual([]);
    expect(far.files['state.json']).toContain('align-7');
    expect(far.contents).toContain('logs.jsonl');
    expect(parse(far.files['config-in-force.yaml']).pools.default.maxNodes).toBe(10);
  });

  it('masks what only a name gives away, wherever else it shows', async () => {
    const annotations = {
      apiKey: canary('named'),
      applied: JSON.stringify({ spec: { clientSecret: canary('nested'), replicas: 3 } }),
      command: `login --password ${canary('flag')} --user kept; export DB_PASS='${canary('a b')}'`,
      header: `Authorization: Bearer ${canary('header')}`,
      pem: '-----BEGIN RSA PRIVATE KEY-----\nCANARY\n-----END RSA PRIVATE KEY-----',
    };
    const state = JSON.stringify({ nodes: [{ annotations }], tags: [{ Key: 'token', Value: canary('tag') }] });
    const logs = [
      ...encodings(canary('named')),
      JSON.stringify({ headers: { cookie: canary('cookie') }, msg: 'kept' }),
    ];
    const api = await mockApi({ 'GET /v1/diagnostics': { version: '1', logs, state } });
    const { files, missing } = await dump(folderWith(), envOf(api));
    expect(files['state.json']).toMatch(/replicas.*--user kept/s);
    expect(files['logs.jsonl']).toContain('"msg":"kept"');
    expect(missing).toEqual([{ what: 'the configuration in force', why: expect.stringContaining('No route') }]);
  });

  it('works with the service down and a faulty file, and says what it lacks', async () => {
    const api = await mockApi({});
    await api.close();
    const config = {
      database: `postgres://muster:${encodeURIComponent(canary('db'))}@db.invalid/muster`,
      secretKey: { env: 'UNSET' },
      auth: { tokens: [{ name: 'batch', token: canary('literal') }] },
      bootstrap: { credentials: { depot: canary('inline') } },
      provisioners: { gcp: { auth: { keyFile: 'key.json' } } },
      notes: ['db', 'literal', 'inline', 'state', 'aws', 'pem'].map(canary).flatMap(encodings),
    };
    const cwd = folderWith({
      'm.yaml': `# was ${canary('comment')}\n${stringify(config)}`,
      'key.json': JSON.stringify({ private_key: `-----BEGIN PRIVATE KEY-----\n${canary('pem')}\n` }),
      '.muster/secret-key': canary('state'),
    });
    const env = {
      ...envOf({ url: api.url, token: canary('token') }),
      AWS_SECRET_ACCESS_KEY: canary('aws'),
      AWS_REGION: 'us-east-1',
      HTTPS_PROXY: 'http://me:CANARY@proxy.invalid',
      UNRELATED: 'CANARY',
    };
    const { files, missing } = await dump(cwd, env, '--config', 'm.yaml');
    expect(parse(files['config-file.yaml'])).toMatchObject({
      secretKey: { env: 'UNSET' },
      auth: { tokens: [{ name: 'batch', token: '********' }] },
    });
    expect(JSON.parse(files['environment.json'])).toMatchObject({ AWS_REGION: 'us-east-1', MUSTER_TOKEN: '********' });
    expect(JSON.parse(files['summary.json']).missing).toEqual(missing);
    expect(JSON.stringify(missing)).toMatch(/events and logs.*Can't reach Muster.*secretKey/);
  });

  it('leaves out a file that it cannot parse', async () => {
    const cwd = folderWith({ 'm.yaml': `token: "${canary('unclosed')}\npools: [` });
    const { files, missing } = await dump(cwd, {}, '--config', 'm.yaml');
    expect(Object.keys(files)).toEqual(['environment.json', 'summary.json', 'versions.json']);
    expect(missing[0].what).toBe('the configuration file');
  });

  it('replaces an earlier dump, but no other file', async () => {
    const cwd = folderWith({ 'muster.yaml': 'cluster: lab' });
    await dump(cwd, {});
    await dump(cwd, {});
    expect(await muster(['debug', 'dump', '--output', 'muster.yaml'], { cwd })).toMatchObject({ code: 2 });
    expect(readFileSync(join(cwd, 'muster.yaml'), 'utf8')).toBe('cluster: lab');
    expect(readdirSync(cwd)).toEqual(['dump.tar.gz', 'muster.yaml']);
  });
});
