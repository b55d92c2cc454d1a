import type { WatchInput } from '../service/operations/index.js';
import type { EventView } from '../service/operations/views.js';
import { ClientError, isTransient, parseObject } from './errors.js';
import type { Backoff } from './retry.js';
import { EVENTS_ROUTE, toRequest } from './routes.js';
import type { Transport } from './transport.js';

export interface WatchOptions {
  /** Ends the stream, without an error. */
  signal?: AbortSignal;
  /** Called each time the service accepts the stream. */
  onOpen?(): void;
}

/** The service sends comments more often than this, so a longer silence is a dead connection. */
const SILENCE_MS = 60_000;

/** The first connection gives up as any call does. Once it has worked, the stream outlasts an outage of any length. */
export async function* watchEvents(
  link: { transport: Transport; backoff: Backoff; retries: number },
  input: WatchInput,
  { signal, onOpen }: WatchOptions,
): AsyncGenerator<EventView, void> {
  let lastId = input.after;
  let opened = false;
  let failures = 0;

  async function* connect(): AsyncGenerator<EventView, never> {
    const request = toRequest(EVENTS_ROUTE, { ...input, after: lastId });
    request.headers.accept = 'text/event-stream';
    if (lastId !== undefined) request.headers['last-event-id'] = lastId;
    const parse = createParser();
    for await (const chunk of link.transport.stream(request, SILENCE_MS, signal)) {
      if (chunk === '') onOpen?.();
      else failures = 0;
      opened = true;
      for (const { id, data } of parse(chunk)) {
        signal?.throwIfAborted();
        lastId = id ?? lastId;
        if (!data) continue;
        const event = parseObject(data);
        if (!event) throw new ClientError('bad_response', 'The event stream holds something that is not an event');
        yield event as EventView;
      }
    }
    throw new ClientError('unavailable', 'The service ended the event stream');
  }

  try {
    for (;;) {
      try {
        yield* connect();
      } catch (error) {
        if (!isTransient(error) || (!opened && failures >= link.retries)) throw error;
        await link.backoff(++failures, error, signal);
      }
    }
  } catch (error) {
    if (!signal?.aborted) throw error;
  }
}

interface Message {
  id?: string;
  data: string;
}

/** Server-sent events. A message without data still moves the position from which the stream resumes. */
function createParser(): (chunk: string) => Generator<Message> {
  let rest = '';
  let message: Message = { data: '' };
  return function* (chunk) {
    const lines = (rest + chunk).split(/\r?\n/);
    rest = lines.pop() ?? '';
    for (const line of lines) {
      if (line.startsWith('id:')) message.id = line.slice(3).trim();
      else if (line.startsWith('data:')) message.data += `${line.slice(5)}\n`;
      else if (line === '') {
        yield message;
        message = { data: '' };
      }
    }
  };
}
