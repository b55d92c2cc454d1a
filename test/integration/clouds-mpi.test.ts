import { execFileSync } from 'node:child_process';
import { chmodSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, it } from 'vitest';
import { parse } from 'yaml';
import { folderWith } from '../support/cli.js';

const example = parse(readFileSync(join(import.meta.dirname, '../../examples/mpi.yaml'), 'utf8'));
const { run } = example.pools.mpi.bootstrap.steps.find(({ name }) => name === 'pin-open-mpi');

function pinWith(routes: string) {
  const dir = folderWith({ ip: `#!/bin/sh\nprintf '${routes}'\n` });
  chmodSync(join(dir, 'ip'), 0o755);
  execFileSync('sh', ['-ec', run], { env: { PATH: `${dir}:${process.env.PATH}`, OPEN_MPI_ETC: dir } });
  return readFileSync(join(dir, 'openmpi-mca-params.conf'), 'utf8');
}

it('the MPI example holds Open MPI to the interface of the first default route, and fails without one', () => {
  const routes = 'default via 10.0.0.1 dev ens5 proto dhcp metric 100\ndefault via 10.0.0.1 dev ens6 metric 200\n';
  expect(pinWith(routes)).toBe('\nbtl_tcp_if_include = ens5\n\noob_tcp_if_include = ens5\n');
  expect(() => pinWith('')).toThrow('Command failed');
});
