import { spawnSync } from 'node:child_process';
import { join } from 'node:path';
import { beforeAll, expect, it } from 'vitest';
import { parse, parseAllDocuments, stringify } from 'yaml';
import { folderWith, muster } from '../support/cli.js';
import { CHECKOUT, readJson } from '../support/packaging.js';
import { requirePrograms } from '../support/programs.js';

const image = { repository: 'registry.example.org/muster' };
const SECRET = {
  'database-url': 'postgres://muster:password@postgres/muster',
  'secret-key': '5f'.repeat(32),
  'admin-token': 'a7'.repeat(16),
  'depot-token': 'depot',
};
const config = {
  server: { publicUrl: 'https://muster.example.org' },
  bootstrap: {
    credentials: { depot: { file: 'depot-token' } },
    steps: [{ name: 'install', run: 'echo "{{ .Release.Name }}: $HOME"\n  # it\'s indented\n' }],
  },
  provisioners: { east: { cloud: 'aws', region: 'us-east-1', image: 'ami-0123456789abcdef0', subnets: ['subnet-0a'] } },
  pools: { cpu: { maxNodes: 25, machines: [{ provisioner: 'east', type: 'c6i.large', costPerHour: 0.085 }] } },
};

beforeAll(() => requirePrograms('helm'));

function helm(command: string[], values: object) {
  const cwd = folderWith({ 'values.yaml': stringify(values) });
  const args = [...command, join(CHECKOUT, 'deploy/helm/muster'), '--values=values.yaml', '--kube-version=1.34.0'];
  const { status, stdout, stderr } = spawnSync('helm', args, { cwd, encoding: 'utf8' });
  if (status !== 0) throw new Error(stdout + stderr);
  return stdout;
}

function render(values: object) {
  const objects = parseAllDocuments(helm(['template', 'lab'], { image, ...values })).map((part) => part.toJS());
  const { ConfigMap, Deployment, Service, PodDisruptionBudget } = Object.fromEntries(objects.map((o) => [o.kind, o]));
  const pod = Deployment.spec.template;
  const file: string = ConfigMap.data['muster.yaml'];
  return { objects, file, Deployment, Service, PodDisruptionBudget, pod, container: pod.spec.containers[0] };
}

/** In a folder like the pod's /etc/muster. */
async function validate(file: string) {
  const cwd = folderWith({ 'muster.yaml': file, ...SECRET });
  return JSON.parse((await muster(['config', 'validate', '-o', 'json'], { cwd })).stdout);
}

it('passes helm lint', () => {
  expect(helm(['lint', '--strict'], { image, config })).toContain('0 chart(s) failed');
});

it('renders a configuration that Muster accepts, with text unchanged and no secret missing', async () => {
  const { file } = render({ config });
  expect(await validate(file)).toMatchObject({ valid: true, warnings: [] });
  expect(parse(file)).toMatchObject({ ...config, database: { file: 'database-url' } });
  expect(await validate(render({}).file)).toMatchObject({ valid: true });
});

it('runs replicas of this version as non-root, with probes, a budget and secrets by reference', () => {
  const { objects, file, Deployment, Service, PodDisruptionBudget, pod, container } = render({
    existingSecret: 'ours',
  });
  expect(objects.map(({ kind }) => kind)).not.toContain('Secret');
  expect(Deployment.spec.replicas).toBe(2);
  expect(pod.spec.securityContext).toMatchObject({ runAsNonRoot: true, runAsUser: 10001 });
  expect(pod.spec.volumes[0].projected.sources).toEqual([
    { configMap: { name: 'lab-muster' } },
    { secret: { name: 'ours' } },
  ]);
  expect(container).toMatchObject({
    image: `${image.repository}:${readJson(CHECKOUT, 'package.json').version}`,
    securityContext: { readOnlyRootFilesystem: true, allowPrivilegeEscalation: false },
    livenessProbe: { httpGet: { path: '/healthz', port: 'http', scheme: 'HTTP' } },
    readinessProbe: { httpGet: { path: '/readyz', port: 'http', scheme: 'HTTP' } },
  });
  const { listen, grpcListen } = parse(file).server;
  expect(container.ports.map(({ containerPort }) => `0.0.0.0:${containerPort}`)).toEqual([listen, grpcListen]);
  expect(Service.spec.selector).toEqual(pod.metadata.labels);
  expect(PodDisruptionBudget.spec).toMatchObject({ maxUnavailable: 1, selector: { matchLabels: pod.metadata.labels } });
});

it('replaces a default secret whole, and rolls the pods when the file changes', () => {
  const changed = render({ config: { database: { env: 'URL' } } });
  expect(parse(changed.file).database).toEqual({ env: 'URL' });
  expect(changed.pod.metadata.annotations).not.toEqual(render({}).pod.metadata.annotations);
});

it('follows the configuration in probing over TLS, and in reaching Kubernetes', () => {
  expect(render({}).pod.spec.automountServiceAccountToken).toBe(false);
  const { pod, container, Service } = render({
    config: {
      server: { tls: { certFile: 'tls.crt', keyFile: 'tls.key' } },
      kubernetes: { inCluster: true, autoscaler: { listen: '0.0.0.0:8086' } },
    },
  });
  for (const probe of ['startup', 'liveness', 'readiness'])
    expect(container[`${probe}Probe`].httpGet.scheme).toBe('HTTPS');
  expect(pod.spec.automountServiceAccountToken).toBe(true);
  expect(Service.spec.ports).toContainEqual({ name: 'autoscaler', port: 8086, targetPort: 'autoscaler' });
});

it.each([
  [{ image: {} }, 'Set image.repository'],
  [{ config: { database: 'ledger.db' } }, 'config.database must refer to a secret'],
  [{ config: { server: { listen: '127.0.0.1:9000' } } }, 'config.server.listen is set by the chart'],
  [{ replicaCount: 3 }, 'replicaCount'],
])('refuses %j', (values, message) => {
  expect(() => render(values)).toThrow(message);
});
