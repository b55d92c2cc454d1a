import { createReadStream } from 'node:fs';
import { mkdir, mkdtemp, rename, rm, stat, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { create } from 'tar';
import { MusterError } from '../model/errors.js';

const FOLDER = 'muster-dump';
const GZIP_MAGIC = Buffer.from([0x1f, 0x8b]);

/** Writes a .tar.gz that only its owner can read. It appears whole, or not at all. */
export async function writeArchive(file: string, contents: Record<string, string>): Promise<void> {
  await refuseToOverwrite(file);
  const staging = await mkdtemp(join(dirname(file), '.muster-dump-')).catch((error: NodeJS.ErrnoException) => {
    throw new MusterError('invalid_argument', `Can't write in ${dirname(file)} (${error.code})`);
  });
  try {
    await mkdir(join(staging, FOLDER), { mode: 0o700 });
    for (const [name, text] of Object.entries(contents))
      await writeFile(join(staging, FOLDER, name), text, { mode: 0o600 });
    const archive = join(staging, 'archive');
    await writeFile(archive, await create({ cwd: staging, gzip: true }, [FOLDER]).concat(), { mode: 0o600 });
    await rename(archive, file);
  } finally {
    await rm(staging, { recursive: true, force: true });
  }
}

/** An earlier dump may be replaced, but a slip of the hand must not cost the configuration or the ledger. */
async function refuseToOverwrite(file: string): Promise<void> {
  const found = await stat(file).catch(() => undefined);
  if (!found) return;
  if (found.isFile() && (found.size === 0 || GZIP_MAGIC.equals(await buffer(createReadStream(file, { end: 1 })))))
    return;
  throw new MusterError('invalid_argument', `${file} exists, and is not an archive. Name another file`);
}
