import type { FastifyInstance, FastifyRequest } from 'fastify';
import type { ApiContext } from '../../api/context.js';
import { bind } from '../../api/http/binding.js';
import { ACTIONS, act } from './actions.js';
import { SLURM_OPERATIONS } from './operations.js';

export function addSlurmRoutes(app: FastifyInstance, { muster, guard }: ApiContext): void {
  const onRequest = async (request: FastifyRequest): Promise<void> => {
    request.caller = await guard.admit(request.socket, request.headers.authorization);
  };
  for (const action of ACTIONS) {
    const { method, url } = bind(SLURM_OPERATIONS[action]);
    app.route({ method, url, onRequest, handler: ({ caller, body }) => act(muster.host, action, caller, body) });
  }
}
