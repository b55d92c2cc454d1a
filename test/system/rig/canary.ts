import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { gunzipSync } from 'node:zlib';

function unzipped(bytes: Buffer) {
  try {
    return bytes[0] === 0x1f && bytes[1] === 0x8b ? gunzipSync(bytes) : bytes;
  } catch {
    return bytes;
  }
}

/** The credential, plain and as user data has it, the launch's token, and a piece of the user data if that is compressed. */
export function canariesOf(userData: Buffer, secret: string) {
  const text = unzipped(userData);
  const token = /put '?token'? '([^']+)'/.exec(text.toString())?.[1];
  const encoded = Buffer.from(secret).toString('base64');
  if (text.includes(encoded) === Boolean(token))
    throw new Error('User data must hold either a token or the credential');
  return [secret, encoded, ...(token ? [token] : []), ...(text === userData ? [] : [userData.subarray(-64)])];
}

/** A canary as it is, and as it shows in the base64 of any text that holds it. */
function forms(canary: string | Buffer) {
  const bytes = Buffer.from(canary);
  const aligned = [0, 1, 2].map((skip) => bytes.subarray(skip, bytes.length - ((bytes.length - skip) % 3)));
  return [bytes, ...aligned.map((part) => part.toString('base64'))];
}

export function holdsCanary(content: string | Buffer, canaries: (string | Buffer)[]) {
  const bytes = unzipped(Buffer.isBuffer(content) ? content : Buffer.from(content));
  return canaries.flatMap(forms).some((form) => bytes.includes(form));
}

/** A running machine's files come and go. */
function unlessGone<T>(read: () => T) {
  try {
    return read();
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === 'ENOENT') return undefined;
    throw error;
  }
}

/** The files below `root + folder` that hold a canary, by their paths from `root`. */
export function filesWithCanary(root: string, folder: string, canaries: (string | Buffer)[]): string[] {
  const entries = unlessGone(() => readdirSync(join(root, folder), { withFileTypes: true })) ?? [];
  return entries.flatMap((entry) => {
    const path = join(folder, entry.name);
    if (entry.isDirectory()) return filesWithCanary(root, path, canaries);
    const content = entry.isFile() && unlessGone(() => readFileSync(join(root, path)));
    return content && holdsCanary(content, canaries) ? [path] : [];
  });
}
