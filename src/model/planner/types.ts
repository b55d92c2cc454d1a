import type { Market } from '../states.js';

/** CPUs, and memory and disk in MiB. */
export interface Resources {
  cpu: number;
  memory: number;
  disk: number;
  gpu: number;
}

/** A group of equal tasks. */
export interface Task extends Resources {
  source: string;
  count: number;
  labels?: Readonly<Record<string, string>>;
  preemptible?: boolean;
  gang?: boolean;
  /** It already runs somewhere, so it takes up an existing node, and none is bought for it. */
  running?: boolean;
  /** The only pools that it may use. */
  pools?: readonly string[];
}

/** Nodes of one pool and market, which either exist or can be bought. */
export interface Offer {
  pool: string;
  market: Market;
  labels: Readonly<Record<string, string>>;
  /** What tasks can count on. A disk of unknown size is left out, and turns no task away. */
  capacity: Omit<Resources, 'disk'> & { disk?: number };
  /** Of one node for an hour, in millionths. */
  price?: number;
  /** So many are idle or pending. They pass no cap again, and cost nothing more. */
  existing?: number;
  /** What one new node takes from each cap, by the cap's path. */
  charges?: Readonly<Record<string, number>>;
  /** No more than so many can be bought, whatever room there is, because of the cap at this path. */
  most?: { nodes: number; path: string };
  /** Why nothing can be placed here. */
  closed?: string;
  /** Why it can't launch now. It is then bought only for tasks that have nowhere else to go. */
  stalled?: string;
}

/** Which tasks a plan puts together, in a form that can be stored and outlives changes of demand and pools. */
export interface Layout {
  shapes: [key: string, count: number][];
  bins: { pool: string; market: Market; nodes: number; items: [shape: number, count: number][] }[];
}

export interface PlanInput<O extends Offer = Offer> {
  /** Among equal tasks, the earlier are placed first. */
  tasks: readonly Task[];
  offers: readonly O[];
  /** What is left under each cap, by its path. */
  room: Readonly<Record<string, number>>;
  /** The plan in force. It is kept for as long as it serves the same demand. */
  previous?: Layout;
}

/** What one source's tasks take of one offer. */
export interface Share<O extends Offer = Offer> {
  offer: O;
  tasks: number;
  /** The nodes that hold any of its tasks. */
  nodes: number;
  /** Those of them that are counted for this source: a shared node is counted for one. */
  owned: number;
}

export interface Unplaced {
  /** Its index in the input's tasks. */
  task: number;
  count: number;
  reason: string;
}

export interface Choice<O extends Offer = Offer> {
  offer: O;
  nodes: number;
  reason: string;
}

export interface Plan<O extends Offer = Offer> {
  shares: Map<string, Share<O>[]>;
  unplaced: Unplaced[];
  layout: Layout;
  /** What was chosen for a source's tasks, then what was passed over. */
  explain(source: string): Steps<Choice<O>[]>;
}

/** A computation that pauses after each slice of work, so that its caller can let other things run. */
export type Steps<Result = void> = Generator<void, Result, void>;
