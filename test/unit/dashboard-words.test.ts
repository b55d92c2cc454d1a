import { expect, it } from 'vitest';
import type { NodeView, PoolView } from '../../src/service/operations/views.js';
import { problemTitle } from '../../src/ui/format.js';
import { whyOf } from '../../src/ui/nodes/why.js';

it.each([
  [['tes_outgrown:tes:funnel', 'boot_failures'], 'boot_failures'],
  [['notifications.chat', 'removal_failed', 'quota'], 'quota'],
  [['notifications.chat', 'orphans'], 'Waiting for the cloud to launch it'],
])('explains a waiting node in a pool with %j by what holds it back', (codes, why) => {
  const pool = { name: 'cpu', problems: codes.map((code) => ({ code, message: code, remedy: '' })) };
  expect(whyOf({ pool: 'cpu', state: 'pending' } as NodeView, [pool as PoolView])).toBe(why);
});

it.each([
  ['boot_failures', 'Boot failures'],
  ['tes_outgrown:tes:my_funnel', 'TES outgrown'],
  ['notifications.chat', 'Notifications'],
])('heads the problem %s with its kind', (code, title) => {
  expect(problemTitle(code)).toBe(title);
});
