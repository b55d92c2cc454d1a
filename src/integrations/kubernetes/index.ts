import type { Integration } from '../definition.js';
import { serveAutoscaler } from './autoscaler/server.js';
import { Watcher } from './watcher/index.js';

export const integration: Integration = {
  reconcilers: (host) => [new Watcher(host)],
  listen: serveAutoscaler,
};
