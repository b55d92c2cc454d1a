import { describe, expect, it } from 'vitest';
import { commandFor } from '../../src/clouds/ssh/commands.js';
import { type SshSettings, ssh } from '../../src/clouds/ssh/definition.js';
import { parseConfig } from '../../src/config/parse.js';
import { connect, failureOf } from '../contract/suite.js';

const hostKey = `ssh-ed25519 ${Buffer.from(`\0\0\0\x0bssh-ed25519\0\0\0\x20${'k'.repeat(32)}`).toString('base64')}`;
const host = { address: '127.0.0.1', hostKey };
const provisionerOf = (hosts: object[]) => ({ cloud: 'ssh', auth: { privateKey: { env: 'KEY' } }, hosts });

function parse(hosts: object[], machine: object = {}, pool: object = {}) {
  const document = {
    cluster: 'lab',
    provisioners: { own: provisionerOf(hosts) },
    pools: { cpu: { maxNodes: 1, machines: [{ provisioner: 'own', type: 'host', ...machine }], ...pool } },
  };
  const config = parseConfig({ document, baseDir: '/' }, { clouds: [ssh], integrations: [] });
  return config.provisioners.get('own')?.settings as SshSettings;
}

describe('own hosts', () => {
  it('are read in any usual spelling, and on loopback need no public URL', () => {
    const { hosts } = parse([
      { address: 'LocalHost', hostKey: `${hostKey} root@node1\n` },
      { address: '::1', hostKey: [`[::1]:22 ${hostKey}`] },
    ]);
    expect(hosts).toMatchObject(['localhost:22', '[::1]:22'].map((address) => ({ address, hostKey: [hostKey] })));
  });

  it.each<[RegExp, ...Parameters<typeof parse>]>([
    [/hosts\[0\]\.hostKey.*required/, [{ address: '127.0.0.1' }]],
    [/hosts\[0\]\.hostKey.*not a public host key/, [{ ...host, hostKey: hostKey.slice(0, -8) }]],
    [/hosts\[1\]\.address.*repeats/, [host, { ...host, address: '127.0.0.1:22' }]],
    [/hosts\[0\]\.address.*not an address/, [{ ...host, address: 'root@node1' }]],
    [/publicUrl.*required/, [host, { ...host, address: 'node1.example.org' }]],
    [/type.*no linux host/, [host], { type: 'gpu' }],
    [/type.*no windows host/, [host], {}, { os: 'windows' }],
    [/tags.*means nothing/, [host], { tags: { team: 'a' } }],
  ])('are refused with %s', (fault, ...setup) => {
    expect(() => parse(...setup)).toThrow(fault);
  });

  it('name a private key that is none, without showing it', async () => {
    const target = { provisioner: provisionerOf([host]), type: 'host', env: { KEY: 'canary' }, close: async () => {} };
    const harness = await connect(ssh, target);
    const error = await failureOf(harness.load());
    await harness.close();
    expect(error).toMatchObject({ kind: 'auth', message: expect.not.stringContaining('canary') });
  });

  it.each(['linux', 'windows'] as const)('get the same short command line for every request on %s', (os) => {
    const { line, input } = commandFor(os, 'muster', { name: 'configure', id: 'ssh-1', value: 'canary' });
    expect(line).toBe(commandFor(os, 'muster', { name: 'status' }).line);
    expect(input).toContain(os === 'linux' ? 'canary' : btoa('canary'));
    // The most that cmd takes.
    expect(line.length).toBeLessThan(8191);
  });
});
