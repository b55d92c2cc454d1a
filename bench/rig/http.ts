import { once } from 'node:events';
import { connect, type Socket } from 'node:net';

export interface Call {
  method: string;
  path: string;
  token?: string;
  body?: object;
}

/** One kept-alive connection. Node's own client would cost as much CPU as the server that is being measured. */
export class Connection {
  #received: Buffer = Buffer.alloc(0);
  #waiting?: { resolve(body: string): void; reject(error: Error): void };

  private constructor(private readonly socket: Socket) {
    socket.on('data', (chunk) => this.#read(chunk));
    socket.on('close', () => this.#waiting?.reject(new Error('The connection was closed')));
  }

  static async open(url: string): Promise<Connection> {
    const socket = connect({ host: '127.0.0.1', port: Number(new URL(url).port), noDelay: true });
    await once(socket, 'connect');
    return new Connection(socket);
  }

  /** Rejects any answer but 2xx, so that a refusal is never counted as work. */
  send({ method, path, token, body }: Call): Promise<string> {
    const text = body ? JSON.stringify(body) : '';
    const headers = `host: bench\r\nauthorization: Bearer ${token}\r\ncontent-type: application/json\r\ncontent-length: ${text.length}`;
    this.socket.write(`${method} ${path} HTTP/1.1\r\n${headers}\r\n\r\n${text}`);
    return new Promise((resolve, reject) => {
      this.#waiting = { resolve, reject };
    });
  }

  close(): void {
    this.socket.destroy();
  }

  #read(chunk: Buffer): void {
    const bytes = this.#received.length ? Buffer.concat([this.#received, chunk]) : chunk;
    this.#received = bytes;
    const end = bytes.indexOf('\r\n\r\n');
    if (end < 0) return;
    const head = bytes.toString('latin1', 0, end);
    if (bytes.length < end + 4 + Number(/content-length: (\d+)/i.exec(head)?.[1])) return;
    const body = bytes.toString('utf8', end + 4);
    this.#received = Buffer.alloc(0);
    if (head[9] === '2') this.#waiting?.resolve(body);
    else this.#waiting?.reject(new Error(`${head.split('\r', 1)[0]}: ${body}`));
  }
}

export async function withConnections<T>(
  urls: readonly string[],
  count: number,
  use: (connections: Connection[]) => Promise<T>,
): Promise<T> {
  const connections = await Promise.all(
    Array.from({ length: count }, (_, index) => Connection.open(urls[index % urls.length] as string)),
  );
  try {
    return await use(connections);
  } finally {
    for (const connection of connections) connection.close();
  }
}

/** Sends `count` calls, each connection waiting for one answer before its next. */
export async function sendAll(
  connections: readonly Connection[],
  count: number,
  call: (index: number) => Call,
): Promise<void> {
  let next = 0;
  await Promise.all(
    connections.map(async (connection) => {
      while (next < count) await connection.send(call(next++));
    }),
  );
}
