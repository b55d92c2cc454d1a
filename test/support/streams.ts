import { onTestFinished } from 'vitest';
import { grpcClient } from './grpc.js';
import type { InProcessService } from './service.js';
import { waitFor } from './wait.js';

type Site = Pick<InProcessService, 'url' | 'grpcAddress'>;

/** Each opens the event stream from its start. `ended` resolves, with all that it carried, once the service ends it. */
export const STREAMS = {
  async HTTP({ url }: Site, token: string) {
    const answer = await fetch(`${url}/v1/events?after=0`, { headers: { authorization: `Bearer ${token}` } });
    if (!answer.ok) throw new Error(await answer.text());
    return { ended: answer.text() };
  },
  async gRPC({ grpcAddress }: Site, token: string) {
    const client = grpcClient(grpcAddress, token);
    onTestFinished(() => client.close());
    const { messages, ended } = client.stream('WatchEvents', { after: '0' });
    await waitFor('the first event', () => messages.length);
    return { ended: ended.then(() => JSON.stringify(messages)) };
  },
};
