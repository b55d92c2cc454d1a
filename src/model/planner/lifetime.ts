// How long work keeps a node alive, and so what it costs to put a task there. Times scale with the pool's boot time.
import { sumOf } from '../lists.js';
import type { Sample } from './puzzle.js';
import { type Resources, timesIn } from './resources.js';
import type { PlanNode, Work } from './types.js';

/** Work that has outrun its estimate is given this much of it again. */
const OVERRUN = 0.3;
/** Work of unknown duration that has run for this many boots is likely to outlast a new task. */
const SEASONED_BOOTS = 20;
/** A task of unknown duration joins a node while its part of the node costs at most this times a node of its own. */
const TOLERANCE = 1.15;
/** Spare room is likely to find a use beside a task that lasts for this many boots. */
const LASTING_BOOTS = 10;
/** With this many tasks running, it is taken as an even chance that more of their kind will come. */
const CONVINCING_SAMPLES = 10;

/** When a node would go, if it got no more tasks. */
export interface Lifetime {
  /** From now, as far as durations tell. */
  end: number;
  /** Some of its work has no duration. */
  open: boolean;
  /**
   * How much work it has, with older work weighing more. The higher this is, the less likely a new task is to be the
   * last to end.
   */
  company: number;
}

/** Without a duration, work is expected to last as long again as it has so far. */
export function timeLeft({ age, duration }: Pick<Work, 'age' | 'duration'>): number {
  if (duration === undefined) return age;
  return duration > age ? duration - age : OVERRUN * duration;
}

export function lifetimeOf({ work, keptFor, readyIn, boot }: PlanNode): Lifetime {
  const ends = work.map((each) => (each.duration === undefined ? 0 : timeLeft(each)));
  return {
    end: Math.max(readyIn, work.length > 0 && keptFor < Infinity ? 0 : keptFor, ...ends),
    open: work.some(({ duration }) => duration === undefined),
    company: sumOf(work, ({ age }) => Math.sqrt(1 + age / (SEASONED_BOOTS * boot || 1))),
  };
}

export function extend(lifetime: Lifetime, readyIn: number, duration: number | undefined, count: number): void {
  lifetime.company += count;
  if (duration === undefined) lifetime.open = true;
  else lifetime.end = Math.max(lifetime.end, readyIn + duration);
}

export interface Joining {
  duration?: number;
  /** Hourly prices: of this node, and of the nodes that the tasks would get by themselves. */
  price: number;
  alone: number;
  readyIn: number;
  boot: number;
}

/**
 * The cost of keeping this node alive longer for the tasks, divided by that of nodes of their own. Above 1, they do
 * better alone.
 */
export function costRatio({ end, open, company }: Lifetime, joining: Joining): number {
  const { duration, price, alone, readyIn, boot } = joining;
  if (end === Infinity) return 0;
  if (duration === undefined) return price / (1 + company) / (TOLERANCE * alone);
  const added = Math.max(0, readyIn + duration - end) / (open ? 1 + company : 1);
  return (price * added) / (alone * (duration + boot));
}

/** How far to trust that spare room will be used. Each node that the same plan has bought competes for those tasks. */
export function trustInRoom(samples: number, bought: number, duration: number | undefined, boot: number): number {
  const lasting = duration === undefined ? 1 : duration / (duration + LASTING_BOOTS * boot);
  return (lasting * samples) / (samples + CONVINCING_SAMPLES * (1 + bought));
}

/** What room is worth to tasks like those that run now. Spare CPUs without memory, for one, are worth nothing. */
export function worthOfRoom(room: Resources, samples: readonly Sample[]): number {
  let sum = 0;
  for (const sample of samples) sum += Math.min(timesIn(sample, room), 1e6) * sample.worth;
  return sum / (samples.length || 1);
}
