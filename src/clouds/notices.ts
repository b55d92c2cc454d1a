import type { z } from 'zod';

/** What a cloud tells an instance of its future, other than that it is being preempted. */
export interface Notice {
  /** The cloud's own name for it, and its time. */
  text: string;
  /** The cloud will stop or delete the instance. */
  ends: boolean;
  /** What tells it from other notices, where its text changes while it stands. */
  id?: string;
  /** Where nothing tells it from the next of its kind: heard after this long, it is another. */
  lastsMs?: number;
}

/** A metadata service that has nothing to say may answer with nothing at all. */
export function readAnswer<T>(schema: z.ZodType<T>, answer = ''): T | undefined {
  try {
    return schema.parse(JSON.parse(answer));
  } catch {
    return undefined;
  }
}
