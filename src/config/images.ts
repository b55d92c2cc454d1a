import { z } from 'zod';
import type { System } from '../model/catalog.js';
import { choice } from './fields.js';

/** A cloud's own name for an image, or an operating system whose newest image the catalog finds. */
export type Image = string | { os: System };

export function imageField(named: z.ZodType<string>, systems: readonly [System, ...System[]]): z.ZodType<Image> {
  return z.union([named, z.strictObject({ os: choice(systems) })]);
}

export function systemOf(settings: unknown): System | undefined {
  const { image } = Object(settings) as { image?: Image };
  return typeof image === 'object' ? image.os : undefined;
}

/** For a machine that is launched or checked, whose image has been resolved. */
export function imageOf({ image }: { image: Image }): string {
  if (typeof image === 'string') return image;
  throw new Error(`The image of ${image.os} has not been resolved`);
}
