import type { Address } from '../config/types.js';
import type { Clock } from '../runtime/clock.js';
import type { Logger } from '../runtime/logger.js';
import type { Metrics } from '../runtime/metrics.js';
import type { Muster } from '../service/muster.js';
import type { Operation } from '../service/operations/declare.js';
import type { Guard } from './guard.js';
import type { ApiLimits } from './limits.js';
import type { Reporter } from './reporter.js';

/** What the transports share. */
export interface ApiContext {
  muster: Muster;
  guard: Guard;
  reporter: Reporter;
  metrics: Metrics;
  logger: Logger;
  clock: Clock;
  limits: ApiLimits;
  /** Their operations are described in the OpenAPI document. */
  integrations: readonly { key: string; operations?: Record<string, Operation> }[];
}

/** All in PEM. With `ca`, clients are asked for a certificate. */
export interface Certificates {
  cert: Buffer;
  key: Buffer;
  ca?: Buffer;
}

export interface Listener {
  /** Resolves with the port. */
  listen(address: Address): Promise<number>;
  /** For new connections. A change of client CA also closes the old ones. */
  useCertificates(certificates: Certificates): void;
  /** Lets the requests in flight finish, within the grace. */
  close(): Promise<void>;
}
