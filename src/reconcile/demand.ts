import { NEVER, type Reconciler } from '../runtime/loop.js';
import type { Duty } from './duty.js';

export function demandReconcilers(_duty: Duty): Reconciler[] {
  return [{ name: 'demand', topics: ['demand'], pass: async () => NEVER }];
}
