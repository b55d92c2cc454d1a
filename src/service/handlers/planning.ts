import { MusterError } from '../../domain/errors.js';
import type { Handlers } from '../context.js';

const unsupported = (): Promise<never> => Promise.reject(new MusterError('unsupported', 'Planning is not available'));

export const planningHandlers = {
  putDemand: unsupported,
  getCost: unsupported,
  getHistory: unsupported,
} satisfies Partial<Handlers>;
