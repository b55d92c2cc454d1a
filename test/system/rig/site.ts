import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { createRequire } from 'node:module';
import { fileURLToPath, pathToFileURL } from 'node:url';
import { isolatedEnv } from '../../support/isolation.js';
import { requirePrograms, requireRoot } from '../../support/programs.js';
import type { Call, Makers } from './inside.js';
import { rootfs } from './layout.js';

/** A thing inside the site. Its methods are called by message. */
export type Remote<T> = {
  [K in keyof T]: T[K] extends (...args: infer A) => infer R ? (...args: A) => Promise<Awaited<R>> : never;
};

const here = (name: string) => fileURLToPath(new URL(name, import.meta.url));

/** Namespaces with no route out, for the service, a fake cloud, a metadata mock and guests. */
export function openSite() {
  requireRoot('to make namespaces');
  requirePrograms('unshare', 'nsenter', 'ip', 'chroot');
  rootfs();
  const typescript = ['--import', pathToFileURL(createRequire(import.meta.url).resolve('tsx')).href];
  const child = spawn('sh', [here('isolate.sh'), process.execPath, ...typescript, here('inside.ts')], {
    env: { PATH: `${process.env.PATH}:/usr/sbin:/sbin`, ...isolatedEnv },
    stdio: ['ignore', 'inherit', 'inherit', 'ipc'],
    // Out of reach of a signal to the test's process group, so that it can always clean up.
    detached: true,
    serialization: 'advanced',
  });
  const exited = once(child, 'exit');
  const waiting = new Map<number, { resolve(value: unknown): void; reject(error: unknown): void }>();
  child.on('message', ({ id, value, error }: { id: number; value?: unknown; error?: unknown }) => {
    if (error) waiting.get(id)?.reject(error);
    else waiting.get(id)?.resolve(value);
    waiting.delete(id);
  });
  void exited.then(([code]) => {
    for (const { reject } of waiting.values()) reject(new Error(`The site ended with exit code ${code}`));
  });
  let calls = 0;

  function send(call: Call) {
    return new Promise((resolve, reject) => {
      waiting.set(call.id, { resolve, reject });
      child.send(call, (error) => error && reject(error));
    });
  }

  return {
    async make<K extends keyof Makers>(kind: K, ...args: Parameters<Makers[K]>) {
      const thing = ++calls;
      const methods = (await send({ id: thing, method: kind, args })) as string[];
      const entries = methods.map((method) => [
        method,
        (...given: unknown[]) => send({ id: ++calls, thing, method, args: given }),
      ]);
      return Object.fromEntries(entries) as Remote<Awaited<ReturnType<Makers[K]>>>;
    },
    async close() {
      if (child.connected) child.disconnect();
      await exited;
    },
  };
}

export type Site = ReturnType<typeof openSite>;
