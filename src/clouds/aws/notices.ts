import { z } from 'zod';
import { type Notice, readAnswer } from '../notices.js';

const recommendation = z.object({ noticeTime: z.string() });
const events = z.array(z.object({ Code: z.string(), State: z.string(), NotBefore: z.string().default('') }));

/** The others are reboots, and work on the host's network or power. */
const ENDING = ['instance-stop', 'instance-retirement'];

/** The answers of `events/recommendations/rebalance` and `events/maintenance/scheduled`. */
export function readNotices([rebalance, scheduled]: readonly string[]): Notice[] {
  const time = readAnswer(recommendation, rebalance)?.noticeTime;
  const active = (readAnswer(events, scheduled) ?? []).filter(({ State }) => State === 'active');
  return [
    ...(time ? [{ text: `rebalance recommendation of ${time}`, ends: false }] : []),
    ...active.map(({ Code, NotBefore }) => ({ text: `${Code} from ${NotBefore}`, ends: ENDING.includes(Code) })),
  ];
}
