import { spawnSync } from 'node:child_process';
import { createHash } from 'node:crypto';
import { describe, expect, it } from 'vitest';
import { checkBootstrap } from '../../src/bootstrap/check.js';
import { previewUserData, renderUserData } from '../../src/bootstrap/render.js';
import { formatFault } from '../../src/config/faults.js';
import { inputFor, type Setup, TOKEN } from '../support/bootstrap.js';
import { makeCa } from '../support/tls.js';

const CANARY = 'canary-2b9d';
const ENCODED = Buffer.from(CANARY).toString('base64');
const withCredential = (mode: string, cloud = 'aws') =>
  inputFor({
    cloud,
    secrets: { DEPOT: CANARY },
    bootstrap: { mode, credentials: { depot: { env: 'DEPOT' } } },
    provisioner: { sharedFs: { uri: 'fs:/', type: 'nfs4', opts: 'hard', destination: '/shared' } },
  });

function faultsOf(setup: Setup) {
  const { config, secrets } = inputFor(setup);
  return checkBootstrap(config, secrets).map((fault) => formatFault(fault));
}

function noise(bytes: number) {
  return createHash('shake256', { outputLength: bytes }).update('seed').digest('base64');
}

describe('user data', () => {
  it.each([
    ['aws', '#cloud-config'],
    ['azure', '#cloud-config'],
    ['ovh', '#cloud-config'],
    ['gcp', '#!/bin/sh'],
    ['oci', '#!/bin/sh'],
  ])('on %s starts with %s, repeats exactly, and holds no credential in join mode', (cloud, first) => {
    const text = renderUserData(withCredential('join', cloud));
    expect(text.split('\n')[0]).toBe(first);
    expect(text).toBe(renderUserData(withCredential('join', cloud)));
    expect(text).toContain(TOKEN);
    expect(text).not.toMatch(new RegExp(`${CANARY}|${ENCODED}|set -x`));
  });

  it('is masked for reading, with its fstab line in view', () => {
    const input = withCredential('inline');
    expect(previewUserData(input, input.pool, input.machine, false)).toContain(ENCODED);
    const text = previewUserData(input, input.pool, input.machine, true);
    expect(text).not.toMatch(new RegExp(`${CANARY}|${ENCODED}`));
    expect(text).toMatch(/^ *fs:\/ \/shared nfs4 hard 0 0$/m);
    expect(renderUserData({ ...withCredential('join'), masked: true })).not.toContain(TOKEN);
  });

  it('leaves out what a pool does not use', () => {
    const text = renderUserData(inputFor({ cloud: 'aws', bootstrap: { mode: 'inline', metadataGuard: false } }));
    expect(text).not.toMatch(/fstab|skuid|\/v1\/|credHelpers/);
  });

  it('is empty where the cloud takes none', () => {
    const input = inputFor();
    expect(renderUserData({ ...input, pool: { ...input.pool, os: 'windows' } })).toBe('');
  });

  it('for a local node stops at its first command without a folder', () => {
    const [, , , first] = renderUserData(inputFor()).split('\n');
    const { status, stderr } = spawnSync('/bin/sh', ['-c', `${first}; exit 0`], { env: {}, encoding: 'utf8' });
    expect(status).not.toBe(0);
    expect(stderr).toContain('MUSTER_ROOT');
  });
});

describe('the checks', () => {
  const stepOf = (bytes: number) => ({ steps: [{ name: 'big', run: `# ${noise(bytes)}` }] });

  it('leave 8 KB on AWS for what gzip cannot shrink, and refuse what does not fit', () => {
    expect(faultsOf({ cloud: 'aws', bootstrap: stepOf(8000) })).toEqual([]);
    expect(faultsOf({ cloud: 'gcp', bootstrap: stepOf(16_000) })).toEqual([]);
    expect(faultsOf({ cloud: 'aws', bootstrap: stepOf(16_000) })).toEqual([
      expect.stringMatching(/^pools\.cpu\.bootstrap: needs \d+ bytes .* aws takes at most 16384\. Move/),
    ]);
  });

  it('take only whole certificates as a CA bundle', async () => {
    const ca = await makeCa();
    const check = (CA: string) => faultsOf({ secrets: { CA }, bootstrap: { caBundle: { env: 'CA' } } }).join();
    expect(check(`# Ours\n${ca.cert}${ca.cert}`.replaceAll('\n', '\r\n'))).toBe('');
    expect(check('hello')).toContain('pools.cpu.bootstrap.caBundle: CA holds no PEM certificate');
    expect(check(ca.cert + (await ca.server()).key)).toContain('holds a private key');
    expect(check(ca.cert + ca.cert.slice(0, 99))).toContain('cut-off');
    expect(check(ca.cert.replace(/\n.{8}/, '\n'))).toContain('damaged');
  });

  it('refuse text that no node could receive', () => {
    const { config, secrets, pool } = inputFor();
    pool.bootstrap.env = { A: 'a\0b', B: '\ud800', C: '😀' };
    expect(checkBootstrap(config, secrets).map(({ path }) => path.at(-1))).toEqual(['A', 'B']);
  });
});
