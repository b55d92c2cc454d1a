import { ConfigError } from '../../src/config/faults.js';

/** The ConfigError that `action` must throw. */
export function refusalOf(action: () => unknown): ConfigError {
  try {
    action();
  } catch (error) {
    if (error instanceof ConfigError) return error;
    throw error;
  }
  throw new Error('The configuration was accepted');
}
