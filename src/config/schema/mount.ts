import { posix } from 'node:path';
import { z } from 'zod';
import { refuse } from '../fields.js';

/** With the names that usually link into them. */
const SYSTEM_TREES = [
  ...['/etc', '/usr', '/proc', '/sys', '/dev', '/run', '/boot', '/bin', '/sbin', '/lib'],
  ...['/lib32', '/lib64', '/libx32', '/var/run', '/var/lock'],
];

const BRACKETED_IPV6 = /\[[\da-f]*:[\da-f:.]*(%\w+)?\]/i;

const fstabField = z.string().regex(/^[A-Za-z0-9=,_./:@][A-Za-z0-9=,_./:@-]*$/, {
  error: ({ input }) =>
    BRACKETED_IPV6.test(String(input))
      ? "holds an IPv6 address, whose brackets Muster won't write to fstab. Use a host name that resolves to it"
      : 'is not safe in an fstab line. Use only ASCII letters, digits and =,_./:@- with no spaces and no "-" at the start',
});

const destination = fstabField.transform((written, context) => {
  if (!written.startsWith('/')) return refuse(context, 'is not an absolute path. Start it with "/"');
  if (written.includes('..')) return refuse(context, 'holds "..". Write the path without it');
  const path = posix.resolve(written);
  const tree = SYSTEM_TREES.find((root) => `${path}/`.startsWith(`${root}/`));
  if (!tree && path !== '/' && path !== '/var') return path;
  return refuse(context, `would hide the system's files in ${tree ?? path}. Use a folder such as /mnt/shared`);
});

export const mount = z.strictObject({
  uri: fstabField.describe('What to mount, such as fs.example.org:/export.'),
  type: fstabField.describe('The filesystem type, such as nfs4, lustre or cifs.'),
  opts: fstabField.describe('Mount options, such as nfsvers=4.1,hard, or defaults.'),
  destination: destination.prefault('/mnt/shared').describe('Where nodes mount it.'),
});

export const mountKeys = {
  sharedFs: z
    .union([z.literal('none'), mount], { error: 'is not a filesystem. Write { uri, type, opts }, or none' })
    .optional()
    .describe('The filesystem that every node mounts, or none.'),
  mounts: z.array(mount).optional().describe('Further filesystems, mounted in this order after sharedFs.'),
};
