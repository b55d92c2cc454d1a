import type { models } from 'oci-core';
import type { Clock } from '../../runtime/clock.js';
import { CloudError } from '../errors.js';
import type { Call } from '../provider.js';
import type { OciApi } from './api.js';

const NAME = 'muster-console';
const STALE_MS = 5 * 60_000;
const MAX_BYTES = 1024 * 1024;

/** OCI captures a console in the background. A capture that isn't ready is left for the next call to collect. */
export async function readConsole(api: OciApi, clock: Clock, instanceId: string, call: Call): Promise<string> {
  const discard = (instanceConsoleHistoryId: string): Promise<unknown> =>
    api.send(call, 'remove', ({ compute }) => compute.deleteConsoleHistory({ instanceConsoleHistoryId }));
  const capture = async (): Promise<models.ConsoleHistory> => {
    const captureConsoleHistoryDetails = { instanceId, displayName: NAME };
    const { consoleHistory } = await api.send(call, 'read', ({ compute }) =>
      compute.captureConsoleHistory({ captureConsoleHistoryDetails }),
    );
    const place = { instanceConsoleHistoryId: consoleHistory.id };
    return (await api.send(call, 'read', ({ compute }) => compute.getConsoleHistory(place))).consoleHistory;
  };

  const query = { compartmentId: api.compartmentId, instanceId };
  let history: models.ConsoleHistory | undefined;
  for (const each of await api.all(call, ({ compute }, page) => compute.listConsoleHistories({ ...query, page }))) {
    if (each.displayName !== NAME) continue;
    if (clock.now() - new Date(each.timeCreated).getTime() < STALE_MS) history = each;
    else await discard(each.id);
  }
  const { id, lifecycleState } = history ?? (await capture());
  if (lifecycleState === 'FAILED') {
    await discard(id);
    throw new CloudError('unknown', 'CaptureFailed', 'OCI could not capture the console');
  }
  if (lifecycleState !== 'SUCCEEDED') {
    throw new CloudError('unknown', 'CaptureInProgress', 'OCI is capturing the console: ask again in a few seconds');
  }
  const { value } = await api.send(call, 'read', ({ compute }) =>
    compute.getConsoleHistoryContent({ instanceConsoleHistoryId: id, length: MAX_BYTES }),
  );
  await discard(id);
  return value;
}
