import fc from 'fast-check';
import { describe, expect, it } from 'vitest';
import { z } from 'zod';
import { local } from '../../src/clouds/local/definition.js';
import { CLOUDS } from '../../src/clouds/registry.js';
import { defaultSource } from '../../src/config/default-source.js';
import type { ConfigExtension } from '../../src/config/extension.js';
import { ConfigError, formatPath } from '../../src/config/faults.js';
import { count } from '../../src/config/fields.js';
import { parseConfig } from '../../src/config/parse.js';
import { stateDirOf } from '../../src/config/state-files.js';
import { mergeExtra } from '../../src/config/values.js';
import { refusalOf } from '../support/config-faults.js';

const owner = (key: string): ConfigExtension => ({
  key,
  schema: z.strictObject({ port: count }),
  poolSchema: z.strictObject({}),
  owns: (pool) => pool.integrations.has(key),
  check: (config) => (config.cluster === 'clash' ? [{ path: ['cluster'], message: 'clashes', remedy: 'Rename' }] : []),
});
const registry = {
  clouds: [...CLOUDS, { ...local, name: 'bare', userData: {} }],
  integrations: [owner('boss'), owner('chief')],
};

const CANARY = 'canary-7f3a9c1e';
const NFS = { uri: 'fs.example.org:/', type: 'nfs4', opts: 'nfsvers=4.1,hard' };
const GCP = { cloud: 'gcp', project: 'p', zones: ['us-central1-a'], image: 'i', subnet: 's' };
const MACHINE = { provisioner: 'east', type: 'c6i.large' };
const BASE = {
  server: { publicUrl: 'https://muster.example.org' },
  provisioners: { east: { cloud: 'aws', region: 'us-east-1', image: 'ami-1', subnets: ['subnet-1'] } },
  pools: { cpu: { maxNodes: 5, machines: [MACHINE] } },
};

const parse = (patch = {}) => parseConfig({ document: mergeExtra(BASE, patch), baseDir: '/srv/muster' }, registry);
const pool = (cpu) => ({ pools: { cpu } });
const east = (keys) => ({ provisioners: { east: keys } });
const machine = (keys) => pool({ machines: [{ ...MACHINE, ...keys }] });
const on = (provisioner, keys = {}, machineKeys = {}) => ({
  provisioners: { other: provisioner },
  ...pool({ machines: [{ provisioner: 'other', type: 'small', ...machineKeys }], ...keys }),
});
const cpuOf = (patch) => parse(patch).pools.get('cpu');
const pathsOf = (patch) => refusalOf(() => parse(patch)).faults.map(({ path }) => formatPath(path));
const token = (keys = {}) => ({ name: 'a', role: 'admin', token: { env: 'A' }, ...keys });

describe('defaults and overrides', () => {
  it('warns of a short settle, unless every cloud is on this host', () => {
    const timing = { settle: '5s' };
    expect(parse({ timing }).warnings).toMatchObject([{ path: ['timing', 'settle'] }]);
    expect(parse({ timing, ...on({ cloud: 'local' }) }).warnings).toEqual([]);
  });

  it('applies every default', () => {
    const config = parse();
    expect(config).toMatchObject({
      cluster: 'muster',
      database: '/srv/muster/.muster/ledger.db',
      secretKey: [],
      retention: 90 * 86_400_000,
      server: { listen: { host: '127.0.0.1', port: 8080 }, grpcListen: { port: 50051 }, maxRequestsPerSecond: 20_000 },
      warnings: [],
    });
    expect(config.timing).toEqual({
      poll: 30_000,
      callTimeout: 60_000,
      settle: 300_000,
      heartbeat: 30_000,
      lease: 15_000,
      orphanGrace: 600_000,
      bench: 180_000,
    });
    expect(config.pools.get('cpu')).toMatchObject({
      minNodes: 0,
      os: 'linux',
      registerOn: 'bootstrap',
      registrationTimeout: 900_000,
      unhealthyAfter: 600_000,
      onDrift: 'report',
      disruptionBudget: { percent: 10 },
      bootstrap: { mode: 'join', batch: true, attestation: 'none', metadataGuard: { enabled: true } },
      machines: [{ key: 'east/c6i.large/on-demand', sharedFs: undefined, mounts: [] }],
    });
  });

  it('serves one local pool without a file', () => {
    const config = parseConfig(defaultSource('/home/me', { MUSTER_LISTEN: '127.0.0.1:0' }), registry);
    expect(config.pools.get('default')).toMatchObject({ maxNodes: 10, machines: [{ provisioner: { name: 'local' } }] });
    expect(config.server.listen.port).toBe(0);
    expect(stateDirOf(config)).toBe('/home/me/.muster');
  });

  it('keeps state beside an SQLite ledger, and else beside the file', () => {
    expect(stateDirOf(parse({ database: '../data/l.db' }))).toBe('/srv/data');
    expect(stateDirOf({ database: 'postgres://db/muster', baseDir: '/srv' })).toBe('/srv/.muster');
  });

  it('chooses what registers a node', () => {
    expect(cpuOf({ bootstrap: { mode: 'inline' } }).registerOn).toBe('scheduler');
    expect(cpuOf(on({ cloud: 'bare' })).registerOn).toBe('running');
  });

  it("lays a pool's bootstrap over the top-level one, key by key", () => {
    const { bootstrap } = cpuOf({
      bootstrap: { env: { A: '1' }, steps: [{ name: 'a', run: 'one\r\ntwo\r\n' }] },
      ...pool({ bootstrap: { env: { B: 2 }, metadataGuard: { allow: { users: [1000] } } } }),
    });
    expect(bootstrap.env).toEqual({ B: '2' });
    expect(bootstrap.steps).toEqual([{ name: 'a', run: 'one\ntwo\n', reboot: false, early: false }]);
    expect(bootstrap.metadataGuard).toEqual({ enabled: true, allow: { users: ['1000'], networks: [] } });
  });

  it("lays a machine's keys over its provisioner's, and numbers repeats", () => {
    const { machines } = cpuOf({
      ...east({ tags: { a: '1', b: '1' }, extra: { X: { a: 1 } }, rateLimits: { launch: { burst: 9 } } }),
      ...pool({ machines: [{ ...MACHINE, image: 'ami-2', tags: { b: '2' }, extra: { X: { b: 2 } } }, MACHINE] }),
    });
    expect(machines).toMatchObject([
      { settings: { image: 'ami-2', region: 'us-east-1' }, tags: { a: '1', b: '2' }, extra: { X: { a: 1, b: 2 } } },
      { key: 'east/c6i.large/on-demand#2', index: 1, settings: { image: 'ami-1' }, tags: { b: '1' } },
    ]);
    expect(machines[0].provisioner.rateLimits.launch).toEqual({ burst: 9, perSecond: 2 });
  });

  it("reads integrations' keys, and gives a pool its owner", () => {
    const config = parse({ boss: { port: '7' }, ...pool({ boss: null }) });
    expect([...config.integrations]).toEqual([['boss', { port: 7 }]]);
    expect(config.pools.get('cpu').owner).toBe('boss');
  });
});

describe('shared filesystems', () => {
  const mounted = (keys) => cpuOf(east({ sharedFs: { ...NFS, ...keys } })).machines[0].sharedFs;

  it.each([
    [undefined, '/mnt/shared'],
    ['//shared/./data/', '/shared/data'],
    ['/var/lib/data', '/var/lib/data'],
    ['/library', '/library'],
  ])('mounts %s at %s', (destination, expected) => {
    expect(mounted({ destination }).destination).toBe(expected);
  });

  it.each(
    `/ // /. /var /var/ /var/. //var /etc /./etc/x //usr// /proc /sys/a /dev/shm /run /boot /bin /sbin /lib /lib64
    /var/run/x /mnt/../etc /a..b shared /a;b /é`.split(/\s+/),
  )('refuses the destination %s, in mounts too', (destination) => {
    expect(pathsOf(east({ sharedFs: { ...NFS, destination }, mounts: [{ ...NFS, destination }] }))).toEqual([
      'provisioners.east.sharedFs.destination',
      'provisioners.east.mounts[0].destination',
    ]);
  });

  it.each(['uri', 'type', 'opts'])('holds %s to safe characters, and requires it', (key) => {
    for (const value of ['a b', 'a\n', 'a\tb', '-o', '$(x)', 'a#b', 'a\\040b', 'ü', '', undefined]) {
      expect(pathsOf(east({ sharedFs: { ...NFS, [key]: value } }))).toEqual([`provisioners.east.sharedFs.${key}`]);
    }
  });

  it('is required on GCP, unless the provisioner or each of its pools says what is meant', () => {
    expect(pathsOf(on(GCP))).toEqual(['provisioners.other.sharedFs.uri']);
    expect(pathsOf({ provisioners: { other: GCP } })).toEqual(['provisioners.other.sharedFs.uri']);
    expect(cpuOf(on({ ...GCP, sharedFs: 'none' })).machines[0].sharedFs).toBeUndefined();
    expect(cpuOf(on(GCP, { sharedFs: NFS })).machines[0].sharedFs).toMatchObject(NFS);
  });

  it("warns when a pool's machines differ, unless the pool sets its own", () => {
    const mixed = (keys) => ({
      provisioners: { other: { ...GCP, sharedFs: NFS } },
      ...pool({ machines: [MACHINE, { provisioner: 'other', type: 'small' }], ...keys }),
    });
    expect(parse(mixed({})).warnings).toMatchObject([{ path: ['pools', 'cpu', 'machines'] }]);
    expect(parse(mixed({ sharedFs: 'none' })).warnings).toEqual([]);
  });
});

describe('faults', () => {
  const inline = { mode: 'inline' };
  const step = { name: 'a', run: 'true' };
  const postgres = { database: `postgres://u:${CANARY}@db/muster` };

  it.each([
    ['cluster', { cluster: 'My Lab' }, /valid name/],
    ['cluster', { cluster: 'clash' }, /clashes/],
    ['server.listen', { server: { listen: 'localhost:70000' } }, /HOST:PORT/],
    ['server.grpcListen', { server: { grpcListen: 8080 } }, /same address/],
    ['server.publicUrl', { server: { publicUrl: undefined } }, /required for nodes on east/],
    ['server.publicUrl', { server: { publicUrl: 'https://localhost' } }, /loopback/],
    ['server.publicUrl', { server: { publicUrl: 'http://10.0.0.1' } }, /allowInsecureHttp/],
    ['server.publicUrl', { server: { publicUrl: 'http://127.0.0.1.example.org' } }, /allowInsecureHttp/],
    ['server.publicUrl', { server: { publicUrl: 'muster.example.org' } }, /https URL/],
    ['server.tls.keyFile', { server: { tls: { certFile: 'c', keyFile: `-----BEGIN\n${CANARY}` } } }, /content/],
    ['database', { database: `mysql://u:${CANARY}@db` }, /postgres/],
    ['database', { database: `host=db password=${CANARY}` }, /postgres/],
    ['secretKey', { ...postgres, auth: { tokens: [token()] } }, /every replica/],
    ['auth.tokens', { ...postgres, secretKey: { env: 'K' } }, /every replica/],
    ['secretKey', { secretKey: CANARY }, /in clear/],
    ['secretKey[1]', { secretKey: [{ env: 'K' }, CANARY] }, /in clear/],
    ['secretKey', { secretKey: { [CANARY]: null } }, /one secret/],
    ['secretKey', { secretKey: { env: CANARY } }, /environment variable/],
    ['secretKey', { secretKey: { env: 'A', file: 'b' } }, /one secret/],
    ['auth.tokens[0].token', { auth: { tokens: [token({ token: CANARY })] } }, /in clear/],
    ['auth.tokens[0].token:…', { auth: { tokens: [token({ [`token:${CANARY}`]: null })] } }, /space after/],
    ['auth.tokens[1].name', { auth: { tokens: [token(), token()] } }, /repeats/],
    ['auth.tokens[0].pools[0]', { auth: { tokens: [token({ pools: ['cup'] })] } }, /Did you mean cpu\?/],
    ['limits.maxNodes', { limits: { maxNodes: null } }, /no value/],
    ['limits.maxCostPerHour', { limits: { maxCostPerHour: '1,5' } }, /must be a number/],
    ['timing.poll', { timing: { poll: 30 } }, /with its unit/],
    ['timing.lease', { timing: { lease: '0s' } }, /zero/],
    ['provisoners', { provisoners: {} }, /Did you mean provisioners\?/],
    ['boss.prot', { boss: { prot: 1 } }, /Did you mean port\?/],
    ['bootstrap.credentials.a', { bootstrap: { credentials: { a: CANARY } } }, /in clear/],
    ['bootstrap.credentials.../a', { bootstrap: { credentials: { '../a': { env: 'A' } } } }, /safe name/],
    ['bootstrap.env.A-B', { bootstrap: { env: { 'A-B': '' } } }, /variable name/],
    ['bootstrap.env.MUSTER_POOL', { bootstrap: { env: { MUSTER_POOL: 'x' } } }, /reserved/],
    ['bootstrap.env.A', { bootstrap: { env: { A: `${CANARY}\0` } } }, /NUL/],
    ['bootstrap.steps[0].name', { bootstrap: { steps: [{ ...step, name: '$(x)' }] } }, /safe name/],
    ['bootstrap.steps[1].name', { bootstrap: { steps: [step, step] } }, /repeats/],
    ['bootstrap.files[0]', { bootstrap: { files: [{ path: '/a' }] } }, /content or source/],
    ['bootstrap.files[0].path', { bootstrap: { files: [{ path: '/a/../b', content: '' }] } }, /"\.\."/],
    ['bootstrap.files[0].path', { bootstrap: { files: [{ path: 'C:\\a', content: '' }] } }, /Windows path/],
    ['bootstrap.files[0].mode', { bootstrap: { files: [{ path: '/a', content: '', mode: 999 }] } }, /octal/],
    ['bootstrap.proxy.https', { bootstrap: { proxy: { https: `http://u:${CANARY}@proxy` } } }, /password/],
    ['bootstrap.metadataGuard.allow.users[0]', { bootstrap: { metadataGuard: { allow: { users: '-x' } } } }, /user/],
    [
      'bootstrap.metadataGuard.allow.networks[0]',
      { bootstrap: { metadataGuard: { allow: { networks: ['10.0.0.0/33'] } } } },
      /network/,
    ],
    ['bootstrap.busyCheck', { bootstrap: { busyCheck: 'x' }, ...pool({ bootstrap: inline }) }, /inline/],
    ['pools.cpu.bootstrap.onDrain', pool({ bootstrap: { ...inline, onDrain: 'x' } }), /inline/],
    ['pools.cpu.registerOn', pool({ bootstrap: inline, registerOn: 'bootstrap' }), /inline/],
    ['pools.cpu.registerOn', on({ cloud: 'bare' }, { registerOn: 'bootstrap' }), /no bootstrap/],
    ['provisioners.east.cloud', east({ cloud: 'asw' }), /Did you mean aws\?/],
    ['provisioners.east.regoin', east({ region: undefined, regoin: 'us-east-1' }), /Did you mean region\?/],
    ['provisioners.east.shared_fs', east({ shared_fs: NFS }), /Did you mean sharedFs\?/],
    ['provisioners.east.endpoint', east({ endpoint: `https://u:${CANARY}@ec2` }), /password/],
    ['provisioners.east.metadataAddress', east({ metadataAddress: 'a b' }), /HOST/],
    ['provisioners.east.auth.secretAccessKey', east({ auth: { accessKeyId: 'a', secretAccessKey: CANARY } }), /clear/],
    ['provisioners.east.tags.Muster-Pool', east({ tags: { 'Muster-Pool': 'x' } }), /reserved/],
    ['provisioners.east.extra.maxCount', east({ extra: { maxCount: 9 } }), /MaxCount/],
    ['provisioners.east.rateLimits.lunch', east({ rateLimits: { lunch: { burst: 1 } } }), /Did you mean launch\?/],
    [
      'pools.cpu.mounts[0].destination',
      { ...east({ sharedFs: NFS }), ...pool({ mounts: [{ ...NFS, destination: '/mnt//shared/' }] }) },
      /already mounted/,
    ],
    ['provisioners.east.sharedFs.type', { ...east({ sharedFs: NFS }), ...pool({ os: 'windows' }) }, /Windows/],
    ['pools.cpu.maxNodes', pool({ maxNodes: undefined, minNodes: 1 }), /required/],
    ['pools.cpu.maxNodes', pool({ maxNodes: -1 }), /at least 0/],
    ['pools.cpu.maxNodes', pool({ maxNodes: 2.5 }), /whole number/],
    ['pools.cpu.minNodes', pool({ minNodes: 6 }), /above maxNodes/],
    ['pools.cpu.idleTimeout', pool({ idleTimeout: '5m' }), /busyCheck/],
    ['pools.cpu.minIdle', pool({ minIdle: 1 }), /busyCheck/],
    ['pools.cpu.idleTimeout', pool({ boss: {}, busyFrom: 'claims', idleTimeout: '5m' }), /boss alone/],
    ['pools.cpu', pool({ boss: {}, chief: {} }), /both boss and chief/],
    ['pools.cpu.disruptionBudget', pool({ disruptionBudget: '120%' }), /budget/],
    ['pools.cpu.machines', pool({ machines: [] }), /empty/],
    ['pools.cpu.machines[0].provisioner', machine({ provisioner: 'esat' }), /Did you mean east\?/],
    ['pools.cpu.machines[0].provisioner', on({ cloud: 'local' }, { os: 'windows' }), /can't run windows/],
    ['pools.cpu.machines[0].market', on({ cloud: 'local' }, {}, { market: 'spot' }), /no spot/],
    ['pools.cpu.machines[0].memory', machine({ memory: 4096 }), /unit/],
    ['pools.cpu.machines[0].region', machine({ region: 'us-west-2' }), /on the provisioner/],
    ['pools.cpu.machines[0].imgae', machine({ imgae: 'ami-2' }), /Did you mean image\?/],
    ['pools.cpu.machines[0].reservation', machine({ market: 'spot', reservation: 'any' }), /spot/],
    ['pools.cpu.machines[0].extra.InstanceMarketOptions', machine({ extra: { InstanceMarketOptions: null } }), /sets/],
  ])('%s is the one fault, with a remedy and no secret (%#)', (path, patch, message) => {
    const error = refusalOf(() => parse(patch));
    expect(error.faults.map((fault) => formatPath(fault.path))).toEqual([path]);
    expect(error.faults[0].remedy).toBeTruthy();
    expect(error.message).toMatch(message);
    expect(error.message).not.toContain(CANARY);
  });

  it('finds faults of form and of meaning in one run', () => {
    const patch = { cluster: 7, ...east({ image: 'x' }), ...pool({ minNodes: 9, os: 'beos', idleTimeout: '1m' }) };
    expect(pathsOf(patch).sort()).toEqual([
      'cluster',
      'pools.cpu.idleTimeout',
      'pools.cpu.minNodes',
      'pools.cpu.os',
      'provisioners.east.image',
    ]);
  });

  it('lets nodes join without a public https URL where that is safe or meant', () => {
    const nowhere = { server: { publicUrl: undefined } };
    expect(parse({ ...nowhere, ...east({ endpoint: 'http://127.0.0.1:9/' }) }).provisioners.get('east').endpoint).toBe(
      'http://127.0.0.1:9',
    );
    expect(parse({ ...nowhere, bootstrap: inline }).warnings).toEqual([]);
    expect(parse({ server: { publicUrl: 'http://10.0.0.1', allowInsecureHttp: true } }).warnings).toEqual([]);
  });

  it('answers any value at any place with a configuration or a ConfigError', () => {
    const places = [
      ...['server', 'auth', 'bootstrap', 'provisioners', 'pools', 'database', 'secretKey', 'boss'].map((key) => [key]),
      ...['cloud', 'sharedFs', 'mounts', 'extra', 'auth', 'endpoint'].map((key) => ['provisioners', 'east', key]),
      ...['machines', 'bootstrap', 'os', 'reserved'].map((key) => ['pools', 'cpu', key]),
      ...['files', 'steps', 'metadataGuard', 'proxy'].map((key) => ['bootstrap', key]),
      ['server', 'publicUrl'],
      ['auth', 'tokens'],
      ['pools', 'cpu'],
    ];
    const odd = fc.constantFrom({ toString: 1 }, [{ provisioner: { toString: 1 } }], [null], { constructor: {} });
    const property = fc.property(
      fc.constantFrom(...places),
      fc.oneof(fc.jsonValue({ maxDepth: 2 }), odd),
      (at, value) => {
        try {
          return parse(at.reduceRight((inner, key) => ({ [key]: inner }), value)).cluster === 'muster';
        } catch (error) {
          if (error instanceof ConfigError) return error.faults.length > 0;
          throw error;
        }
      },
    );
    fc.assert(property, { seed: 1, numRuns: 1000 });
  });
});
