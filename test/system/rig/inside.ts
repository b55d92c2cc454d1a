// The process inside the site's namespaces. It makes things for the test, and calls their methods on its behalf.
import { join } from 'node:path';
import { makeContainer } from './container.js';
import type { Image } from './disk.js';
import { BRIDGE, GUEST, METADATA, ROUTED, SERVER, WORK } from './layout.js';
import { type Instance, serveMetadata } from './metadata.js';
import { type Setup, serve } from './service.js';
import { sh } from './shell.js';
import { serveNfs, startVm } from './vm.js';

export interface Call {
  id: number;
  /** The id of the call that made the thing. Without one, `method` names a maker. */
  thing?: number;
  method: string;
  args: unknown[];
}

type Methods = Record<string, (...args: unknown[]) => unknown>;

const things = new Map<number, Methods>();
let running: Instance | undefined;
let folders = 0;
const newFolder = () => join(WORK, `thing${++folders}`);

const makers = {
  service: (setup: Setup) => serve(newFolder(), setup),
  nfs: serveNfs,
  vm(instance: Instance) {
    running = instance;
    return startVm(newFolder(), instance);
  },
  async container(instance: Instance, image?: Image) {
    const container = await makeContainer(newFolder(), instance, image);
    const powerOn = () => {
      running = instance;
      container.powerOn();
    };
    return { ...container, powerOn };
  },
};

export type Makers = typeof makers;

async function perform({ id, thing, method, args }: Call) {
  const target = thing === undefined ? (makers as unknown as Methods) : things.get(thing);
  const result = await (target as Methods)[method]?.(...args);
  if (thing !== undefined) return result;
  things.set(id, result as Methods);
  return Object.keys(result as Methods);
}

// However the test ends, this ends too, and the kernel takes all else in the namespaces with it.
process.on('disconnect', () => process.exit());
await sh(`mkdir ${WORK}
  ip address add ${SERVER}/24 dev ${BRIDGE}
  ip address add ${METADATA.host}/24 dev ${BRIDGE}
  ip route add ${ROUTED}.0/24 via ${GUEST}`);
await serveMetadata(() => running);
process.on('message', (call: Call) => {
  perform(call).then(
    (value) => process.send?.({ id: call.id, value }),
    (error) => process.send?.({ id: call.id, error }),
  );
});
if (!process.connected) process.exit();
