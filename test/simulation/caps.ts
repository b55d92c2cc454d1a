// Written apart from the gate, so that the two don't share a mistake.
import assert from 'node:assert/strict';
import type { Document } from '../support/world.js';
import { OFFERS } from './scenario.js';
import type { Slot } from './slots.js';

type Weigh = (slot: Slot) => number;

const WEIGHTS: Record<string, Weigh> = {
  maxNodes: () => 1,
  maxCostPerHour: (slot) => (slot.cost ?? 0) / 1e6,
  maxCpus: (slot) => (slot.cpus ?? 0) / 1000,
  maxGpus: (slot) => slot.gpus ?? 0,
};

export interface Cap {
  path: string;
  limit: number;
  weigh: Weigh;
}

export function capsIn({ pools, provisioners, limits = {} }: Document): Cap[] {
  const capsOf = (path: string, keys: Document, covers: (slot: Slot) => boolean) =>
    Object.entries(WEIGHTS)
      .filter(([key]) => keys[key] !== undefined)
      .map(([key, weigh]) => ({
        path: `${path}.${key}`,
        limit: keys[key],
        weigh: (slot: Slot) => (covers(slot) ? weigh(slot) : 0),
      }));
  return [
    ...capsOf('limits', limits, () => true),
    ...Object.entries<Document>(pools).flatMap(([name, keys]) =>
      capsOf(`pools.${name}`, keys, (slot) => slot.pool === name),
    ),
    ...Object.entries<Document>(provisioners).flatMap(([name, keys]) =>
      capsOf(`provisioners.${name}`, keys, (slot) => slot.provisioner === name),
    ),
  ];
}

/** A cap that was lowered may be exceeded, but then nothing may be added under it. */
export function checkCaps(caps: Cap[], before: Slot[], after: Slot[]) {
  const was = new Map(before.map((slot) => [slot.id, slot]));
  // Learning the price of a node that is already there adds nothing.
  const asBooked = (slot: Slot) => (was.get(slot.id)?.cost === null ? (was.get(slot.id) as Slot) : slot);
  for (const { path, limit, weigh } of caps) {
    const total = (slots: Slot[]) => slots.reduce((sum, slot) => sum + weigh(asBooked(slot)), 0);
    const now = total(after);
    assert(now <= Math.max(limit, total(before)) + 1e-9, `Promise 1: ${path} is ${limit}, and ${now} are in use`);
  }
}

export function isOverCap(caps: Cap[], slots: Slot[], slot: Slot) {
  const total = (weigh: Weigh) => slots.reduce((sum, each) => sum + weigh(each), 0);
  return caps.some(({ limit, weigh }) => weigh(slot) > 0 && total(weigh) > limit + 1e-9);
}

/** The caps add up bookings, so each must be what the cloud sells, and on a market that its tasks allow. */
export function checkBooking({ id, type, market, onDemandOnly, cpus, gpus, cost }: Slot) {
  assert(!onDemandOnly || market !== 'spot', `${id} is for tasks that are not preemptible, and is on spot`);
  if (cost === null) return;
  const { cpu, gpu, costPerHour } = OFFERS[type];
  const right = cpus === cpu * 1000 && gpus === gpu && cost === Math.round(costPerHour * 1e6);
  assert(right, `Promise 1: ${id} is ${type}, and is booked as something else`);
}
