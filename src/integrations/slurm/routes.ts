import type { FastifyInstance, FastifyRequest } from 'fastify';
import type { ApiContext } from '../../api/context.js';
import { ACTIONS, act } from './actions.js';

export function addSlurmRoutes(app: FastifyInstance, { muster, guard }: ApiContext): void {
  const onRequest = async (request: FastifyRequest): Promise<void> => {
    request.caller = await guard.admit(request.socket, request.headers.authorization);
  };
  for (const action of ACTIONS) {
    app.post(`/v1/slurm/${action}`, { onRequest }, ({ caller, body }) => act(muster.core, action, caller, body));
  }
}
