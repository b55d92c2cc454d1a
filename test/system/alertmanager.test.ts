import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, it, onTestFinished } from 'vitest';
import { parse } from 'yaml';
import { findProgram, requirePrograms } from '../support/programs.js';
import { freePort, send, startInProcess } from '../support/service.js';
import { waitFor } from '../support/wait.js';

const example = (name: string) => readFileSync(join(import.meta.dirname, '../../examples/webhooks', name), 'utf8');

it('a real Alertmanager, set up as in the example, scales a pool up and down', async () => {
  requirePrograms('prometheus-alertmanager');
  const { provisioners, pools, webhooks } = parse(example('muster.yaml'));
  const token = 'the-token-of-alertmanager';
  const service = await startInProcess({
    config: { provisioners, pools, webhooks: { alerts: webhooks.alerts } },
    env: { ALERTS_TOKEN: token },
    files: { token },
  });
  onTestFinished(() => service.dispose());

  const settings = example('alertmanager.yaml')
    .replace('http://127.0.0.1:8080', service.url)
    .replace('/etc/prometheus/muster-token', join(service.dir, 'token'))
    .replace('group_interval: 30s', 'group_interval: 1s')
    .replace('repeat_interval: 1h', 'repeat_interval: 1s');
  writeFileSync(join(service.dir, 'alertmanager.yaml'), settings);
  const address = `127.0.0.1:${await freePort()}`;
  const flags = ['config.file=alertmanager.yaml', 'storage.path=am', `web.listen-address=${address}`];
  const alertmanager = spawn(
    findProgram('prometheus-alertmanager') as string,
    [...flags, 'cluster.listen-address=', 'log.level=error'].map((flag) => `--${flag}`),
    { cwd: service.dir, stdio: ['ignore', 'inherit', 'inherit'] },
  );
  const exited = once(alertmanager, 'exit');
  onTestFinished(async () => void (alertmanager.kill('SIGKILL') && (await exited)));

  const startsAt = new Date(Date.now() - 60_000).toISOString();
  const backlog = { labels: { alertname: 'Backlog', scale: 'workers' }, startsAt };
  const burst = { labels: { alertname: 'Burst', scale: 'workers' }, annotations: { muster_nodes: '1' }, startsAt };
  const tell = (...alerts: object[]) =>
    waitFor('Alertmanager', async () => (await send(`http://${address}/api/v2/alerts`, 'POST', alerts)).status === 200);
  const nodes = async (query = '') => (await service.request('GET', `/v1/nodes?pool=workers${query}`)).body.nodes;
  const settlesAt = (count: number) =>
    waitFor(`${count} nodes`, async () => {
      const states = (await nodes()).map((node: { state: string }) => node.state);
      return String(states) === String(Array(count).fill('registered'));
    });
  const deliveries = async () => {
    const { text } = await send(`http://${address}/metrics`, 'GET');
    return Number(/^alertmanager_notifications_total\{integration="webhook"\} (\d+)/m.exec(text)?.[1]);
  };

  await tell(backlog, burst);
  await settlesAt(3);
  await waitFor('repeats', async () => (await deliveries()) >= 3);
  // A second Prometheus replica saw it begin earlier, and Alertmanager goes by that start from now on.
  const earlier = { ...backlog, startsAt: new Date(Date.parse(startsAt) - 15_000).toISOString() };
  await tell(earlier);
  await tell({ ...earlier, endsAt: new Date().toISOString() });
  await settlesAt(1);
  await tell({ ...burst, endsAt: new Date().toISOString() });
  await settlesAt(0);
  expect(await nodes('&state=all')).toHaveLength(3);
});
