import { Webhook } from 'standardwebhooks';
import { act } from '../../src/integrations/slurm/actions.js';
import { receive } from '../../src/integrations/webhooks/receive.js';
import { setDemand } from '../../src/service/demand/set-demand.js';
import { ADMIN, MINUTE } from '../support/world.js';
import { type Actor, type Stage, send } from './actors.js';
import { HOOK_KEY } from './scenario.js';

/** Senders retry, so some deliveries come twice. */
function deliver(stage: Stage, name: string, headers: Record<string, string>, body: string) {
  const incoming = { headers, read: async () => Buffer.from(body) };
  for (let copies = stage.dice.int(1, 2); copies > 0; copies--) {
    send(
      stage,
      ({ core }) => receive(core, name, incoming),
      () => stage.count(`webhook ${name}`),
    );
  }
}

/** The integrations, each through the function that its route or poller calls. */
export const SOURCES: Actor[] = [
  (stage) => {
    const { dice, world } = stage;
    const body = JSON.stringify(dice.chance(0.6) ? { add: dice.int(1, 3) } : { desired: dice.int(0, 6) });
    const [id, at] = [`m${dice.int(0, 1e9)}`, new Date(world.clock.now() - dice.int(0, 20_000))];
    const signature = new Webhook(HOOK_KEY).sign(id, at, body);
    const timestamp = String(Math.floor(at.getTime() / 1000));
    deliver(stage, 'ci', { 'webhook-id': id, 'webhook-timestamp': timestamp, 'webhook-signature': signature }, body);
  },
  (stage) => {
    const { dice } = stage;
    const status = dice.pick(['firing', 'firing', 'resolved']);
    const alert = {
      status,
      fingerprint: dice.pick(['a', 'b']),
      startsAt: `2029-12-31T0${dice.int(0, 2)}:00:00Z`,
      annotations: { muster_nodes: String(dice.int(1, 3)) },
    };
    const body = JSON.stringify({ version: '4', groupKey: 'g', status, alerts: [alert] });
    deliver(stage, 'alerts', { authorization: `Bearer ${HOOK_KEY}` }, body);
  },
  (stage) => {
    const { dice, world } = stage;
    if (!world.config.pools.hpc) return;
    const names = [1, 2, 3, 4, 5, 6].filter(() => dice.chance(0.4)).map((index) => `s${index}`);
    const action = dice.pick(['resume', 'resume', 'suspend'] as const);
    const input = action === 'resume' && dice.chance(0.5) ? { names, jobs: [names] } : { names };
    send(
      stage,
      ({ core }) => act(core, action, ADMIN, input),
      () => stage.count(`slurm ${action}`),
    );
  },
  (stage) => {
    const { dice } = stage;
    const tasks = [false, true].map((running) => ({ count: dice.int(1, 3), cpu: 2, memory: 1024, gpu: 0, running }));
    send(
      stage,
      ({ core }) => setDemand(core, ADMIN, { source: 'tes', tasks, ttl: MINUTE }),
      () => stage.count('tes'),
    );
  },
];
