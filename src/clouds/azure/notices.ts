import { z } from 'zod';
import { type Notice, readAnswer } from '../notices.js';

const schedule = z.object({
  Events: z.array(
    z.object({
      EventId: z.string(),
      EventType: z.string(),
      Resources: z.array(z.string()),
      /** Empty once the event has started. */
      NotBefore: z.string().optional(),
    }),
  ),
});

/** The VM's name, and the answer of `scheduledevents`, which has its neighbours' events too. */
export function readNotices([name = '', scheduled]: readonly string[]): Notice[] {
  return (readAnswer(schedule, scheduled)?.Events ?? [])
    .filter(({ EventType, Resources }) => EventType !== 'Preempt' && Resources.includes(name))
    .map(({ EventId, EventType, NotBefore }) => ({
      id: EventId,
      text: `${EventType} from ${NotBefore || 'now'}`,
      // The VM outlives a Freeze, a Reboot and a Redeploy.
      ends: EventType === 'Terminate',
    }));
}
