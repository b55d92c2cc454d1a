import type { IncomingHttpHeaders } from 'node:http';
import type { z } from 'zod';
import { parseJson } from '../../api/http/body.js';
import { API_LIMITS } from '../../api/limits.js';
import type { Secret } from '../../config/secret.js';
import type { Host } from '../../service/host.js';
import type { Caller } from '../../service/muster.js';
import { validate } from '../../service/validate.js';

export interface Incoming {
  headers: IncomingHttpHeaders;
  /** The raw body. */
  read(limit?: number): Promise<Buffer>;
}

/** A request for a webhook that exists, from a sender who is not yet known. */
export interface Delivery<Settings> extends Incoming {
  host: Host;
  name: string;
  webhook: Settings;
  secrets: Secret[];
  /** Who the sender is, once it has proved itself. */
  caller: Caller;
}

export function parseBody<S extends z.ZodType>(schema: S, body: Buffer): z.output<S> {
  return validate(schema, parseJson(body, API_LIMITS.nesting));
}
