import type { Size } from './offering.js';

/** `stray`: it has this ledger's id. `foreign`: another's. `restored`: a restored backup can't account for it. */
export type OrphanKind = 'stray' | 'foreign' | 'restored';

/** An instance without a node holds a slot of its own. */
export interface Orphan extends Size {
  kind: OrphanKind;
}

export interface Addresses {
  address: string | null;
  publicAddress: string | null;
  providerId: string | null;
}

interface Facts extends Addresses {
  /** The cloud's id, and what its adapter needs to find it. */
  id: string;
  ref: string;
  provisioner: string;
  pool: string;
  type: string | null;
  zone: string | null;
  image: string | null;
  /** Exactly one of these two is set. */
  nodeId: string | null;
  orphan: Orphan | null;
  firstSeenAt: number;
}

type Phase =
  | { phase: 'present' }
  /** The cloud has said "not found" or "failed" ever since, and its agent has said nothing newer than `heardAt`. */
  | { phase: 'missing'; since: number; heardAt: number | null }
  /** `urgent`: a pause does not hold it back. */
  | { phase: 'removing'; dueAt: number; tries: number; urgent: boolean }
  | { phase: 'gone' };

/** One VM. */
export type Instance = Facts & Phase;
export type InstancePhase = Phase['phase'];

export type InstanceEvent =
  | { type: 'seen'; addresses: Addresses }
  | { type: 'unseen'; heardAt: number | null }
  | { type: 'remove'; urgent: boolean }
  | { type: 'retry'; wait: number }
  | { type: 'gone' }
  | { type: 'orphan'; orphan: Orphan }
  | { type: 'adopt'; nodeId: string };

/** The phases in which each event may happen. */
const INSTANCE_EVENTS: Record<InstanceEvent['type'], readonly InstancePhase[]> = {
  seen: ['present', 'missing'],
  unseen: ['present', 'missing'],
  remove: ['present', 'missing', 'removing'],
  retry: ['removing'],
  gone: ['present', 'missing', 'removing'],
  orphan: ['present', 'missing', 'removing'],
  adopt: ['present', 'missing'],
};

function inPhase(instance: Instance, phase: Phase): Instance {
  const { id, ref, provisioner, pool, type, zone, image, address, publicAddress, providerId } = instance;
  const { nodeId, orphan, firstSeenAt } = instance;
  const facts = { id, ref, provisioner, pool, type, zone, image, address, publicAddress, providerId };
  return Object.assign(facts, { nodeId, orphan, firstSeenAt }, phase);
}

/** The one way to change an instance. */
export function step(instance: Instance, event: InstanceEvent, now: number): Instance {
  if (!INSTANCE_EVENTS[event.type].includes(instance.phase)) {
    throw new Error(`The instance ${instance.id} is ${instance.phase}, and can't take the event ${event.type}`);
  }
  switch (event.type) {
    case 'seen':
      return inPhase({ ...instance, ...event.addresses }, { phase: 'present' });
    case 'unseen':
      if (instance.phase === 'missing' && instance.heardAt === event.heardAt) return instance;
      return inPhase(instance, { phase: 'missing', since: now, heardAt: event.heardAt });
    case 'remove':
      return instance.phase === 'removing'
        ? { ...instance, urgent: instance.urgent || event.urgent }
        : inPhase(instance, { phase: 'removing', dueAt: now, tries: 0, urgent: event.urgent });
    case 'retry':
      return instance.phase === 'removing'
        ? { ...instance, dueAt: now + event.wait, tries: instance.tries + 1 }
        : instance;
    case 'gone':
      return inPhase(instance, { phase: 'gone' });
    case 'orphan':
      // One that its node hands over is kept, whatever was under way.
      return instance.nodeId === null
        ? { ...instance, orphan: event.orphan }
        : inPhase({ ...instance, nodeId: null, orphan: event.orphan }, { phase: 'present' });
    case 'adopt':
      return { ...instance, nodeId: event.nodeId, orphan: null };
  }
}
