import { Webhook } from 'standardwebhooks';
import { act } from '../../src/integrations/slurm/actions.js';
import { receive } from '../../src/integrations/webhooks/receive.js';
import type { Muster } from '../../src/service/muster.js';
import { ADMIN, type Document, MINUTE } from '../support/world.js';
import { HOOK_KEY } from './scenario.js';
import { type Actor, type Stage, send } from './stage.js';

function delivery(name: string, headers: Record<string, string>, message: string) {
  return ({ host }: Muster) => receive(host, name, { headers, read: async () => Buffer.from(message) });
}

/** An alert that holds `nodes`, or is resolved if that is 0. */
export function alert(fingerprint: string, startsAt: string, nodes: number) {
  const status = nodes ? 'firing' : 'resolved';
  const alerts = [{ status, fingerprint, startsAt, annotations: { muster_nodes: String(nodes) } }];
  const message = JSON.stringify({ version: '4', groupKey: 'g', status, alerts });
  return delivery('alerts', { authorization: `Bearer ${HOOK_KEY}` }, message);
}

/** Senders retry, so some deliveries come twice. */
function deliver(stage: Stage, name: string, request: ReturnType<typeof delivery>, heard?: (answer: Document) => void) {
  for (let copies = stage.dice.int(1, 2); copies > 0; copies--) {
    send(stage, request, (answer) => {
      stage.count(`webhook ${name}`);
      heard?.(answer);
    });
  }
}

/** The integrations, each through the function that its route or poller calls. */
export const SOURCES: Actor[] = [
  (stage) => {
    const { dice, world, owed } = stage;
    const [add, desired] = [dice.chance(0.6) ? dice.int(1, 3) : 0, dice.int(0, 6)];
    const body = JSON.stringify(add ? { add } : { desired });
    const [id, at] = [`m${dice.int(0, 1e9)}`, new Date(world.clock.now() - dice.int(0, 20_000))];
    const headers = {
      'webhook-id': id,
      'webhook-timestamp': String(Math.floor(at.getTime() / 1000)),
      'webhook-signature': new Webhook(HOOK_KEY).sign(id, at, body),
    };
    const input = add ? { count: add } : { desired };
    const call = owed.sent({ name: add ? 'scale' : 'setSize', caller: 'webhook:ci', pool: 'cpu', input });
    deliver(stage, 'ci', delivery('ci', headers, body), (answer) => {
      if (answer.outcome === 'stale') owed.refused(call);
      if (answer.outcome === 'applied') owed.answered(call, { ...answer, id: answer.requestId });
    });
  },
  (stage) => {
    const { dice } = stage;
    const nodes = dice.chance(0.67) ? dice.int(1, 3) : 0;
    deliver(stage, 'alerts', alert(dice.pick(['a', 'b']), `2029-12-31T0${dice.int(0, 2)}:00:00Z`, nodes));
  },
  (stage) => {
    const { dice, world } = stage;
    if (!world.config.pools.hpc) return;
    const names = [1, 2, 3, 4, 5, 6].filter(() => dice.chance(0.4)).map((index) => `s${index}`);
    const action = dice.pick(['resume', 'resume', 'suspend'] as const);
    const input = action === 'resume' && dice.chance(0.5) ? { names, jobs: [names] } : { names };
    // Names that already have a node get no other, so the oracle knows only the most that this adds.
    if (action === 'resume')
      stage.owed.sent({ name: 'scale', caller: 'admin', pool: 'hpc', input: { count: names.length } });
    send(
      stage,
      ({ host }) => act(host, action, ADMIN, input),
      () => stage.count(`slurm ${action}`),
    );
  },
  (stage) => {
    const { dice } = stage;
    const tasks = [false, true].map((running) => ({ count: dice.int(1, 3), cpu: 2, memory: 1024, gpu: 0, running }));
    send(
      stage,
      ({ host }) => host.setDemand(ADMIN, { source: 'tes', tasks, ttl: MINUTE }),
      () => stage.count('tes'),
    );
  },
];
