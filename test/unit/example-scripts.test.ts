import { execFileSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, it } from 'vitest';
import { parse } from 'yaml';
import { folderWith } from '../support/cli.js';

const example = (name: string) => parse(readFileSync(join(import.meta.dirname, '../../examples', name), 'utf8'));

/** Runs a script with its /etc and /var in a folder, and with programs that only print their arguments. */
function run(script: string, dir: string, env: Record<string, string> = {}) {
  const stubs = ['install', 'systemctl'].map((name) => `${name}() { echo ${name} "$@"; }\n`).join('');
  const moved = script.replace(/ \/(etc|var)\/\S+\//g, ` ${dir}/`);
  return execFileSync('sh', ['-ec', stubs + moved], { env: { PATH: process.env.PATH, ...env }, encoding: 'utf8' });
}

function joinK3s() {
  const dir = folderWith({ 'instance-id': 'i-0abc123\n' });
  const env = { MUSTER_ZONE: 'us-east-1b', MUSTER_NODE_ID: 'n1', MUSTER_NODE_NAME: 'batch-1' };
  run(example('kubernetes.yaml').bootstrap.steps[0].run, dir, env);
  return parse(readFileSync(join(dir, 'config.yaml'), 'utf8'));
}

it("gives the kubelet EC2's provider id, from whose end the EBS driver takes the instance", () => {
  expect(joinK3s()['kubelet-arg']).toEqual(['provider-id=aws:///us-east-1b/i-0abc123']);
});

it('labels the Node with the region, without which the EBS driver stops', () => {
  const { region } = example('kubernetes.yaml').provisioners['aws-east'];
  expect(joinK3s()['node-label']).toEqual([`topology.kubernetes.io/region=${region}`]);
});

it("sends SIGHUP at a drain to the main process of the unit that runs Funnel's node", () => {
  const { steps, onDrain } = example('tes.yaml').bootstrap;
  const unit = /--unit (\S+) funnel node run/.exec(steps[0].run)?.[1];
  expect(run(onDrain, folderWith({}))).toBe(`systemctl kill --kill-who=main --signal=SIGHUP ${unit}\n`);
});
