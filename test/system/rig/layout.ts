import { execFileSync } from 'node:child_process';
import { existsSync } from 'node:fs';
import { fileURLToPath } from 'node:url';

/** These exist only inside the site's namespaces. One guest runs at a time, so all have the same address. */
export const BRIDGE = 'rig';
export const SERVER = '10.77.0.1';
export const GUEST = '10.77.0.2';
export const METADATA = { host: '10.77.0.254', port: 8099 };
export const METADATA_ADDRESS = `${METADATA.host}:${METADATA.port}`;
/** The first three bytes of a network that the guest routes, as it would for containers. */
export const ROUTED = '10.88.0';
export const SERVICE_URL = `https://${SERVER}:8443`;
export const WORK = '/run/rig';
export const NFS_EXPORT = '/export';

/** For anything that waits on a guest: an emulated machine on a busy host is very slow. */
export const PATIENCE_MS = 540_000;

/** The images of scripts/build-rootfs.sh. */
export type Base = 'debian-12' | 'debian-13-mixed' | 'debian-13-hpc';

export function rootfs(base: Base = 'debian-12') {
  const script = fileURLToPath(new URL('../../../scripts/build-rootfs.sh', import.meta.url));
  const path = execFileSync('sh', [script, '--path', base], { encoding: 'utf8' }).trim();
  if (!existsSync(path)) throw new Error(`${path} is missing. "scripts/build-rootfs.sh ${base}" builds it.`);
  return path;
}
