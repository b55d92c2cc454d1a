import { once } from 'node:events';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';

const STATES_1_0 = 'UNKNOWN QUEUED INITIALIZING RUNNING PAUSED COMPLETE EXECUTOR_ERROR SYSTEM_ERROR CANCELED'.split(
  ' ',
);
const STATES = [...STATES_1_0, 'PREEMPTED', 'CANCELING'];

export interface FakeTask {
  id: string;
  state?: string;
  name?: string | null;
  resources?: Record<string, unknown> | null;
  tags?: Record<string, string> | null;
  logs?: object[] | null;
}

export interface FakeTesOptions {
  /** The whole header that it demands. */
  authorization?: string;
  /** Answers as protobuf's JSON does: camel case, and empty members left out. */
  camelCase?: boolean;
  /** TES 1.0 has no filters, and Funnel on PostgreSQL ignores `state`. */
  filters?: boolean;
  /** Refuses the states that TES 1.1 added. */
  oldStates?: boolean;
}

type Answer = [status: number, body: unknown];

function toCamelCase(key: string, value: unknown) {
  if (Array.isArray(value)) return value.length ? value : undefined;
  if (typeof value !== 'object' || value === null || key === 'tags' || key === 'backendParameters') return value;
  const camel = (name: string) => name.replace(/_(.)/g, (_, letter) => letter.toUpperCase());
  return Object.fromEntries(Object.entries(value).map(([name, item]) => [camel(name), item]));
}

/** `GET /tasks` of the GA4GH Task Execution Service 1.1. */
export async function startTes({ authorization, camelCase, filters = true, oldStates }: FakeTesOptions = {}) {
  const tasks: FakeTask[] = [];

  function list(query: URLSearchParams): Answer {
    const size = Number(query.get('page_size') ?? 256);
    const view = query.get('view') ?? 'MINIMAL';
    const state = query.get('state');
    const token = query.get('page_token');
    const start = token === null ? 0 : tasks.findIndex(({ id }) => `after+/${id}=` === token) + 1;
    const invalid =
      !(size > 0 && size < 2048) ||
      !['MINIMAL', 'BASIC', 'FULL'].includes(view) ||
      (state !== null && !(oldStates ? STATES_1_0 : STATES).includes(state)) ||
      (token !== null && start === 0);
    if (invalid) return [400, { message: 'Bad parameter' }];
    const values = query.getAll('tag_value');
    const matches = (task: FakeTask) =>
      (state === null || task.state === state) &&
      query
        .getAll('tag_key')
        .every((key, index) => (values[index] ? task.tags?.[key] === values[index] : key in (task.tags ?? {})));
    const rest = tasks.slice(start).filter((task) => !filters || matches(task));
    const page = rest.slice(0, size);
    fake.tasksSent += page.length;
    const executors = [{ image: 'alpine', command: ['true'] }];
    return [
      200,
      {
        tasks: page.map((task) => (view === 'MINIMAL' ? { id: task.id, state: task.state } : { ...task, executors })),
        next_page_token: rest.length > size ? `after+/${page.at(-1)?.id}=` : undefined,
      },
    ];
  }

  const server = createServer((request, response) => {
    const { pathname, searchParams } = new URL(request.url as string, 'http://tes');
    const answer = (): Answer => {
      if (authorization && request.headers.authorization !== authorization) return [401, { message: 'Who?' }];
      if (request.method !== 'GET' || pathname !== '/ga4gh/tes/v1/tasks') return [404, { message: 'Not found' }];
      return fake.intercept?.(searchParams) ?? list(searchParams);
    };
    const [status, body] = answer();
    response.writeHead(status, { 'content-type': 'application/json' });
    response.end(typeof body === 'string' ? body : JSON.stringify(body, camelCase ? toCamelCase : undefined));
  });
  server.keepAliveTimeout = 0;
  await once(server.listen(0, '127.0.0.1'), 'listening');

  const fake = {
    url: `http://127.0.0.1:${(server.address() as AddressInfo).port}`,
    tasksSent: 0,
    /** Answers in the server's place, where it gives something. */
    intercept: undefined as ((query: URLSearchParams) => Answer | undefined) | undefined,
    submit(count: number, task: Omit<FakeTask, 'id'> = {}) {
      const fresh = Array.from({ length: count }, (_, index) => ({
        id: `task-${tasks.length + index}`,
        state: 'QUEUED',
        ...task,
      }));
      tasks.push(...fresh);
      return fresh;
    },
    async close() {
      server.closeAllConnections();
      await new Promise((resolve) => server.close(resolve));
    },
  };
  return fake;
}
