import { sleep, systemClock } from '../../runtime/clock.js';
import { foldersIn, localDir, removeNode } from './node-folder.js';

const PAUSE_MS = 20;
const ATTEMPTS = 500;

async function stop(folder: string): Promise<void> {
  for (let attempt = 0; attempt < ATTEMPTS; attempt++) {
    if (await removeNode(folder)) return;
    await sleep(systemClock, PAUSE_MS);
  }
  throw new Error(`The processes of the local node in ${folder} did not end`);
}

/** Ends every local node under `stateDir`, and deletes its folder. One that fails holds up no other. */
export async function stopLocalNodes(stateDir: string): Promise<void> {
  const folders = await Promise.all((await foldersIn(localDir(stateDir))).map(foldersIn));
  const results = await Promise.allSettled(folders.flat().map(stop));
  for (const result of results) if (result.status === 'rejected') throw result.reason;
}
