/** CPUs in thousandths, and memory and disk in MiB. */
export interface Resources {
  cpu: number;
  memory: number;
  disk: number;
  gpu: number;
}

/** A disk of unknown size turns no task away. */
export const UNKNOWN_DISK = 2 ** 40;

export function fits(size: Resources, space: Resources): boolean {
  return size.cpu <= space.cpu && size.memory <= space.memory && size.gpu <= space.gpu && size.disk <= space.disk;
}

/** How many times `size` goes into `space`. */
export function timesIn(size: Resources, space: Resources): number {
  if (!fits(size, space)) return 0;
  let times = Number.POSITIVE_INFINITY;
  if (size.cpu > 0) times = space.cpu / size.cpu;
  if (size.memory > 0) times = Math.min(times, space.memory / size.memory);
  if (size.gpu > 0) times = Math.min(times, space.gpu / size.gpu);
  if (size.disk > 0) times = Math.min(times, space.disk / size.disk);
  return Math.floor(times);
}

/** The largest fraction of any resource that `size` takes. It is never quite 0. */
export function shareOf(size: Resources, space: Resources): number {
  return Math.max(
    1e-9,
    size.cpu / (space.cpu || 1),
    size.memory / (space.memory || 1),
    size.gpu / (space.gpu || 1),
    size.disk / (space.disk || 1),
  );
}

export function copyOf({ cpu, memory, disk, gpu }: Resources): Resources {
  return { cpu, memory, disk, gpu };
}

export function take(space: Resources, size: Resources, times = 1): void {
  space.cpu -= size.cpu * times;
  space.memory -= size.memory * times;
  space.disk -= size.disk * times;
  space.gpu -= size.gpu * times;
}

/** What is left of `space` beside all of `sizes`. */
export function roomBeside(space: Resources, sizes: readonly Resources[]): Resources {
  const room = copyOf(space);
  for (const size of sizes) take(room, size);
  return room;
}

export function totalOf(sizes: readonly Resources[]): Resources {
  const total = { cpu: 0, memory: 0, disk: 0, gpu: 0 };
  for (const size of sizes) take(total, size, -1);
  return total;
}
