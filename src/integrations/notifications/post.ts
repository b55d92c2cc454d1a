import { request as plainRequest } from 'node:http';
import { request as secureRequest } from 'node:https';
import { formatDuration } from '../../model/units.js';
import type { Clock } from '../../runtime/clock.js';
import { proxyAgent } from '../../runtime/proxy.js';

export interface Outgoing {
  url: string;
  headers: Record<string, string>;
  body: Buffer;
  ca?: string;
  timeout: number;
}

export interface Reply {
  status: number;
  retryAfter?: string;
}

export type Post = (outgoing: Outgoing, clock: Clock, signal: AbortSignal) => Promise<Reply>;

/** One attempt. A redirect is an answer like any other: to follow it would send events where nobody configured. */
export const post: Post = ({ url, headers, body, ca, timeout }, clock, signal) =>
  new Promise((resolve, reject) => {
    const address = new URL(url);
    const send = address.protocol === 'https:' ? secureRequest : plainRequest;
    const request = send(address, { method: 'POST', headers, ca, signal, agent: proxyAgent() }, (response) => {
      resolve({ status: response.statusCode ?? 0, retryAfter: response.headers['retry-after'] });
      response.resume();
    });
    const cancel = clock.after(timeout, () =>
      request.destroy(new Error(`no answer within ${formatDuration(timeout)}`)),
    );
    request.on('close', () => {
      cancel();
      // After a 101, Node reports neither a response nor an error.
      reject(new Error('the connection closed without an answer'));
    });
    request.on('error', reject).end(body);
  });
