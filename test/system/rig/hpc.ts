import { rootfs } from './layout.js';

/** Debian 13, with Slurm 24.11 and Open MPI 5. */
export const hpcRootfs = () => rootfs('debian-13-hpc');

/**
 * Shell lines that make a throwaway copy of `image` the root of a new mount namespace. The working folder and the
 * `shared` files and folders are there as they are here.
 */
export function enterImage(image: string, shared: string[] = []) {
  return `mount -t tmpfs none /mnt
mkdir /mnt/root /mnt/changes /mnt/work
mount -t overlay -o 'lowerdir=${image},upperdir=/mnt/changes,workdir=/mnt/work' none /mnt/root
here=$PWD
for path in /dev /proc /sys "$here" ${shared.map((path) => `'${path}'`).join(' ')}; do
  if [ -d "$path" ]; then mkdir -p "/mnt/root$path"; else install -D /dev/null "/mnt/root$path"; fi
  mount --rbind "$path" "/mnt/root$path"
done
cd /mnt/root
pivot_root . mnt
hash -r
cd "$here"`;
}
