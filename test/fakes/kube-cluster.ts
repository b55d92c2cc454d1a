import { type ChildProcess, spawn } from 'node:child_process';
import { generateKeyPairSync, randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { type AddressInfo, connect, createServer, type Socket } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { requirePrograms } from '../support/programs.js';
import { freePort, send } from '../support/service.js';
import { makeCa } from '../support/tls.js';
import { waitFor } from '../support/wait.js';

/** The real etcd, API server and disruption controller, on loopback. The test plays the kubelets and the scheduler. */
export async function startCluster() {
  requirePrograms('etcd', 'kube-apiserver', 'kube-controller-manager');
  const dir = mkdtempSync(join(tmpdir(), 'muster-kube-'));
  const [etcdPort, peerPort, port] = [await freePort(), await freePort(), await freePort()];
  const ca = await makeCa();
  const adminToken = randomUUID();
  const children: ChildProcess[] = [];
  let output = '';

  function file(name: string, content: string) {
    writeFileSync(join(dir, name), content);
    return join(dir, name);
  }

  function run(program: string, flags: Record<string, string | number | boolean>) {
    const args = Object.entries(flags).map(([name, value]) => `--${name}=${value}`);
    const child = spawn(program, args, { cwd: dir, stdio: ['ignore', 'ignore', 'pipe'] });
    child.stderr.on('data', (chunk) => {
      output = (output + chunk).slice(-4000);
    });
    children.push(child);
  }

  const kubeconfig = (serverPort: number, token: string) =>
    JSON.stringify({
      apiVersion: 'v1',
      kind: 'Config',
      'current-context': 'test',
      clusters: [
        {
          name: 'test',
          cluster: { server: `https://127.0.0.1:${serverPort}`, 'certificate-authority-data': btoa(ca.cert) },
        },
      ],
      users: [{ name: 'test', user: { token } }],
      contexts: [{ name: 'test', context: { cluster: 'test', user: 'test' } }],
    });

  /** As an admin. Gives undefined for what is not found. */
  async function api(method: string, path: string, body?: object) {
    const headers: Record<string, string> =
      method === 'PATCH' ? { 'content-type': 'application/merge-patch+json' } : {};
    const answer = await send(`https://127.0.0.1:${port}${path}`, method, body, {
      token: adminToken,
      headers,
      tls: { ca: ca.cert },
    });
    if (answer.status === 404 && method === 'GET') return undefined;
    if (answer.status >= 300) throw new Error(`${method} ${path}: ${answer.text}`);
    return answer.body || answer.text;
  }

  /** A way to the API server that can be cut. */
  async function openLink() {
    const sockets = new Set<Socket>();
    const server = createServer((near) => {
      if (link.state === 'down') return near.destroy();
      const far = connect(port, '127.0.0.1');
      for (const [from, to] of [
        [near, far],
        [far, near],
      ]) {
        sockets.add(from.on('error', () => {}).on('close', () => to.destroy()));
        from.pipe(to);
      }
    });
    await once(server.listen(0, '127.0.0.1'), 'listening');
    const link = {
      state: 'up',
      kubeconfig: (token: string) => kubeconfig((server.address() as AddressInfo).port, token),
      /** The open connections fall silent, and new ones work: a watch goes stale without a sign. */
      stall() {
        for (const socket of sockets) socket.unpipe();
      },
      set(state: 'up' | 'down') {
        link.state = state;
        for (const socket of sockets) socket.destroy();
        sockets.clear();
      },
      close() {
        link.set('down');
        server.close();
      },
    };
    return link;
  }

  async function close() {
    const alive = children.filter((child) => child.exitCode === null && child.kill('SIGKILL'));
    await Promise.all(alive.map((child) => once(child, 'exit')));
    rmSync(dir, { recursive: true, force: true });
  }

  const [etcd, peer] = [etcdPort, peerPort].map((each) => `http://127.0.0.1:${each}`);
  run('etcd', {
    'data-dir': 'etcd',
    'unsafe-no-fsync': true,
    'listen-client-urls': etcd,
    'advertise-client-urls': etcd,
    'listen-peer-urls': peer,
    'initial-advertise-peer-urls': peer,
    'initial-cluster': `default=${peer}`,
  });
  const { cert, key } = await ca.server();
  const { privateKey } = generateKeyPairSync('rsa', { modulusLength: 2048 });
  const signingKey = file('signing.pem', privateKey.export({ type: 'pkcs1', format: 'pem' }).toString());
  run('kube-apiserver', {
    'etcd-servers': etcd,
    'bind-address': '127.0.0.1',
    'advertise-address': '127.0.0.1',
    'secure-port': port,
    'tls-cert-file': file('cert.pem', cert),
    'tls-private-key-file': file('key.pem', key),
    'token-auth-file': file('tokens.csv', `${adminToken},admin,admin,system:masters\n`),
    'authorization-mode': 'RBAC',
    'service-account-issuer': 'https://kubernetes.default.svc',
    'service-account-key-file': signingKey,
    'service-account-signing-key-file': signingKey,
    'service-cluster-ip-range': '10.96.0.0/24',
    'endpoint-reconciler-type': 'none',
    'disable-admission-plugins': 'ServiceAccount',
  });
  try {
    await waitFor(
      'the API server',
      async () => (await api('GET', '/readyz')) && api('GET', '/api/v1/namespaces/default'),
      240_000,
    );
  } catch (cause) {
    await close();
    throw new Error(`The API server did not start:\n${output}`, { cause });
  }
  run('kube-controller-manager', {
    kubeconfig: file('admin.json', kubeconfig(port, adminToken)),
    controllers: 'disruption',
    'leader-elect': false,
    'secure-port': 0,
  });
  return { adminToken, api, openLink, close };
}
