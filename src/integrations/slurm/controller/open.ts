import { createClient } from '../../../client/index.js';
import { type Connection, createTransport, type Transport } from '../../../client/transport.js';
import { systemClock } from '../../../runtime/clock.js';
import type { Action, Actions } from '../protocol.js';
import type { Controller } from './controller.js';
import { Scontrol } from './scontrol.js';

export interface Surroundings extends Pick<Controller, 'note' | 'fail'> {
  env: NodeJS.ProcessEnv;
  findService(): Promise<Connection>;
}

const CALL_TIMEOUT_MS = 30_000;

/** The service is looked for at the first call, so that Slurm can be told why if there is none. */
export async function withController<T>(
  { env, findService, note, fail }: Surroundings,
  work: (controller: Controller) => Promise<T>,
): Promise<T> {
  const clock = systemClock;
  let link: { transport: Transport; client: ReturnType<typeof createClient> } | undefined;
  async function connect(): Promise<NonNullable<typeof link>> {
    if (link) return link;
    const connection = await findService();
    link = { transport: createTransport(connection, clock), client: createClient(connection) };
    return link;
  }
  async function ask<A extends Action>(action: A, input: Actions[A]['input']): Promise<Actions[A]['output']> {
    const headers = { 'content-type': 'application/json' };
    const request = { method: 'POST', path: `/v1/slurm/${action}`, headers, body: JSON.stringify(input) };
    return (await (await connect()).transport.json(request, CALL_TIMEOUT_MS)) as Actions[A]['output'];
  }
  const client: Controller['client'] = {
    deleteNode: async (input) => (await connect()).client.deleteNode(input),
    registerNode: async (input) => (await connect()).client.registerNode(input),
  };
  try {
    return await work({ ask, client, scontrol: new Scontrol(env, fail), clock, note, fail });
  } finally {
    link?.transport.close();
    link?.client.close();
  }
}
