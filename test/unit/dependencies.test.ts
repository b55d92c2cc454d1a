import { readFileSync } from 'node:fs';
import semver from 'semver';
import { describe, expect, it } from 'vitest';

const read = (name: string) => JSON.parse(readFileSync(new URL(`../../${name}`, import.meta.url), 'utf8'));
const manifest = read('package.json');
const locked = Object.entries<{ version: string; engines?: { node?: string } }>(read('package-lock.json').packages);

// An install of the package has no lock file, and the SDK drops a Node within a major version. Its parts ask for each
// other by range, so every one is named here, and the range then settles on that copy.
describe('the AWS SDK', () => {
  const parts = locked
    .filter(([path]) => /node_modules\/@(aws|aws-sdk|aws-crypto|smithy)\/[^/]+$/.test(path))
    .map(([path, entry]) => ({ name: path.replace('node_modules/', ''), ...entry }));

  it('has every part pinned to the version that is tested', () => {
    expect(parts.map(({ name }) => name)).toContain('@aws-sdk/core');
    expect(manifest.dependencies).toMatchObject(Object.fromEntries(parts.map(({ name, version }) => [name, version])));
  });

  it('runs on the oldest Node that we promise', () => {
    const oldest = semver.minVersion(manifest.engines.node);
    expect(parts.filter(({ engines }) => !semver.satisfies(oldest, engines?.node ?? '*'))).toEqual([]);
  });
});
