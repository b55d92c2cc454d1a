export const LIVE_STATES = ['pending', 'stopped', 'registered', 'draining', 'terminating'] as const;
export const NODE_STATES = [...LIVE_STATES, 'terminated'] as const;
export type NodeState = (typeof NODE_STATES)[number];

export const MARKETS = ['on-demand', 'spot'] as const;
export type Market = (typeof MARKETS)[number];

export const ORDER_KINDS = ['scale', 'size', 'floor', 'alert', 'demand', 'runner', 'owner'] as const;

export const PERIODS = ['day', 'week', 'month'] as const;
export type PeriodUnit = (typeof PERIODS)[number];

export const ROLES = ['viewer', 'scheduler', 'admin'] as const;
export type Role = (typeof ROLES)[number];

/**
 * Why a node is draining or gone.
 * `asked`: a caller or the configuration insists, so a pause does not hold it back.
 * `lost`: the pool did not mean to give it up, so it is replaced or reported.
 */
export const REASONS = {
  drained: { asked: true, lost: false },
  deleted: { asked: true, lost: false },
  resized: { asked: true, lost: false },
  cancelled: { asked: true, lost: false },
  forgotten: { asked: true, lost: false },
  surplus: { asked: false, lost: false },
  idle: { asked: false, lost: false },
  ttl: { asked: false, lost: false },
  done: { asked: false, lost: false },
  max_age: { asked: false, lost: false },
  drifted: { asked: false, lost: false },
  budget_drain: { asked: false, lost: true },
  budget_terminate: { asked: true, lost: true },
  consolidated: { asked: false, lost: false },
  unhealthy: { asked: false, lost: true },
  mount_failed: { asked: false, lost: true },
  preempted: { asked: false, lost: true },
  maintenance: { asked: false, lost: true },
  vanished: { asked: false, lost: true },
  stopped: { asked: false, lost: true },
  launch_failed: { asked: false, lost: true },
  stop_failed: { asked: false, lost: true },
  start_failed: { asked: false, lost: true },
  boot_failed: { asked: false, lost: true },
  registration_timeout: { asked: false, lost: true },
} as const;

export type Reason = keyof typeof REASONS;

/** The largest `warm`. Each decision about a pool reads all its spares. */
export const MOST_SPARES = 1000;

/** The most rows that one commit changes, so that no other write waits long for the lock. */
export const BATCH = 500;
