import { z } from 'zod';
import type { Fault } from '../../config/faults.js';
import { secret, text } from '../../config/fields.js';
import type { SecretRef, Secrets } from '../../config/secret.js';
import type { Machine } from '../../config/types.js';

/** A value that is no secret, but is often kept beside one, or in a file. */
export const textOrSecret = z.union([text, secret]);

export function readText(value: string | SecretRef, secrets: Secrets): string {
  return typeof value === 'string' ? value : secrets.get(value).reveal();
}

/** A key that other clouds have, refused with the reason. */
export function lacking(reason: string): z.ZodOptional<z.ZodNever> {
  return z.never(reason).optional();
}

export function reservationFaults({ market, settings }: Machine<{ reservation?: string }>): Fault[] {
  if (market !== 'spot' || !settings.reservation || settings.reservation === 'none') return [];
  const remedy = 'Set `reservation` only on the on-demand machines';
  return [{ path: ['reservation'], message: "can't be used by a spot machine", remedy }];
}
