import { createHash } from 'node:crypto';
import { inspect } from 'node:util';
import { describe, expect, it } from 'vitest';
import { parse, stringify } from 'yaml';
import { readText } from '../../src/clouds/kit/settings.js';
import { formatPath } from '../../src/config/faults.js';
import { parseConfig } from '../../src/config/parse.js';
import { readYaml } from '../../src/config/read-yaml.js';
import { loadConfig } from '../../src/service/load-config.js';
import { REGISTRY } from '../../src/setup/source.js';
import { folderWith } from '../support/cli.js';
import { refusalOf } from '../support/config-faults.js';
import { readSecrets } from '../support/secrets.js';
import { makeCa } from '../support/tls.js';

const FILE = `auth:
  tokens:
    - { name: a, role: admin, token: { file: token } }
    - { name: b, role: viewer, token: [{ env: NEW }, { env: OLD }] }
provisioners:
  east:
    { cloud: aws, region: us-east-1, image: ami-1, subnets: [subnet-1], auth: { accessKeyId: a, secretAccessKey: { env: AWS } } }
pools:
  cpu: { maxNodes: 1, machines: [{ provisioner: east, type: t, image: ami-2 }] }
  gpu: { maxNodes: 1, machines: [{ provisioner: east, type: t }] }
bootstrap:
  mode: inline
  credentials: { depot: { env: DEPOT } }
`;
const ENV = { NEW: 'canary-new', OLD: 'canary-old', AWS: 'canary-aws', DEPOT: 'canary-depot' };

const sourceOf = (text, files = {}) => ({ ...readYaml(text), baseDir: folderWith({ token: 'canary-file', ...files }) });
const load = (text, env = {}, files = {}) => loadConfig(sourceOf(text, files), REGISTRY, { ...ENV, ...env });
const placesOf = (action) => refusalOf(action).faults.map(({ path, line }) => `${formatPath(path)}@${line}`);

describe.each(['azure', 'gcp', 'oci'])('sshPublicKey on %s', (cloud) => {
  const PRIVATE = '-----BEGIN OPENSSH PRIVATE KEY-----\ncanary\n-----END OPENSSH PRIVATE KEY-----\n';
  const starter = parse(REGISTRY.clouds.find(({ name }) => name === cloud).starter.provisioner);
  const withKey = (sshPublicKey) =>
    load(
      stringify({ provisioners: { a: { ...starter, cloud, sshPublicKey } } }),
      {},
      { id: PRIVATE, 'id.pub': 'ssh-rsa AA\n' },
    );

  it.each(['id.pub', { file: 'id.pub' }, 'ssh-rsa AA'])('is read from %j', (written) => {
    const { config, secrets } = withKey(written);
    expect(readText(config.provisioners.get('a').settings.sshPublicKey, secrets)).toBe('ssh-rsa AA');
  });

  it.each(['id', { file: 'id' }, PRIVATE])('refuses the private key in %j', (written) => {
    const { message } = refusalOf(() => withKey(written));
    expect(message).toMatch(/provisioners.a.sshPublicKey \(line \d+\): \w+ a private key/);
    expect(message).not.toContain('canary');
  });
});

describe('secrets', () => {
  it.each([
    ['a newline', 'canary-file\n'],
    ['a byte-order mark and CRLF', '\uFEFFcanary-file\r\n'],
    ['UTF-16', Buffer.from('\uFEFFcanary-file\r\n', 'utf16le')],
  ])('reads a token saved with %s, and keeps its bytes', (_, token) => {
    const { config, secrets } = load(FILE, {}, { token });
    const secret = secrets.get(config.auth.tokens[0].token[0]);
    expect(secret.reveal()).toBe('canary-file');
    expect(secret.bytes()).toEqual(Buffer.from(token));
    expect(inspect([config, secrets.all()], { depth: 6 }) + JSON.stringify(secrets.all())).not.toContain('canary');
  });

  it('names each missing one once, where it is written', () => {
    const config = parseConfig({ ...readYaml(FILE), baseDir: folderWith() }, REGISTRY);
    const { faults, message } = refusalOf(() => readSecrets(config, { NEW: 'canary-new', AWS: ' ' }));
    expect(faults.map(({ path }) => formatPath(path))).toEqual([
      'auth.tokens[0].token',
      'auth.tokens[1].token[1]',
      'provisioners.east.auth.secretAccessKey',
      'bootstrap.credentials.depot',
    ]);
    expect(message).toMatch(/token does not exist.*OLD is not set.*AWS is empty.*DEPOT is not set/s);
  });

  it('does not repeat a secret that stands where a name belongs', () => {
    const { message } = refusalOf(() => load(FILE.replace('env: DEPOT', 'env: ghp_canary123')));
    expect(message).toContain('is not set');
    expect(message).not.toContain('canary');
  });

  it.each([
    ['canary', /shorter than 8/],
    ['canary-file', /same value as auth.tokens\[0\].token/],
    ['canary two', /header/],
  ])('refuses the token %s', (value, problem) => {
    const { message } = refusalOf(() => load(FILE, { OLD: value }));
    expect(message).toMatch(problem);
    expect(message).toContain('auth.tokens[1].token (line 4)');
    expect(message).not.toContain('canary');
  });

  it('treats a database URL as a secret, in clear or not', () => {
    const url = 'postgres://u:canary-db@db/muster';
    const withDatabase = (value) => `${FILE}secretKey: { env: NEW }\ndatabase: ${value}\n`;
    expect(
      load(withDatabase(url))
        .secrets.all()
        .map((secret) => secret.reveal()),
    ).toContain(url);
    expect(placesOf(() => load(withDatabase('{ env: OLD }')))).toEqual(['database@15']);
  });

  it('refuses a certificate without its own key', async () => {
    const ca = await makeCa();
    const [ours, other] = await Promise.all([ca.server(), ca.server()]);
    const text = `${FILE}server: { tls: { certFile: cert, keyFile: key } }\n`;
    expect(load(text, {}, ours).config.server.tls.certFile.from).toBe('cert');
    expect(placesOf(() => load(text, {}, { ...ours, key: other.key }))).toEqual(['server.tls.keyFile@14']);
    expect(placesOf(() => load(text, {}, { ...ours, cert: 'junk' }))).toEqual(['server.tls.certFile@14']);
  });
});

describe('loading', () => {
  it('lists faults of the file and of its secrets together, in the order of the file', () => {
    expect(placesOf(() => load(FILE.replace('maxNodes: 1', 'maxNodes: many'), { DEPOT: undefined, OLD: 'x' }))).toEqual(
      ['auth.tokens[1].token@4', 'pools.cpu.maxNodes@9', 'bootstrap.credentials.depot@13'],
    );
  });

  it('reports a missing or broken CA bundle once, however many pools inherit it', () => {
    const text = `${FILE}  caBundle: ca.pem\n`;
    expect(placesOf(() => load(text))).toEqual(['bootstrap.caBundle@14']);
    expect(placesOf(() => load(text, {}, { 'ca.pem': 'junk' }))).toEqual(['bootstrap.caBundle@14']);
  });

  it('refuses more user data than the cloud takes', () => {
    const DEPOT = createHash('shake256', { outputLength: 20_000 }).digest('base64');
    expect(refusalOf(() => load(FILE, { DEPOT })).message).toMatch(/pools.cpu.bootstrap \(line 9\).*at most 16384/);
  });
});
