// What each cloud's metadata service answers about rebalancing and maintenance, in the shapes that it documents.
import { CLOUDS } from '../../src/clouds/registry.js';

export const AWS_REBALANCE = '{"noticeTime": "2026-10-27T08:22:00Z"}';

export function awsEvents(...events: [code: string, state?: string][]) {
  const list = events.map(([Code, State = 'active'], index) => ({
    NotBefore: '21 Jan 2027 09:00:43 GMT',
    Code,
    Description: `${State === 'active' ? '' : '[Canceled] '}The instance is running on degraded hardware`,
    EventId: `instance-event-0d59937288b749b3${index}`,
    NotAfter: '21 Jan 2027 09:17:23 GMT',
    State,
  }));
  return JSON.stringify(list, null, 2);
}

/** An event is shown to the neighbours of its VMs too, and loses its time once it has started. */
export function azureEvents(...events: [type: string, vm: string, status?: string][]) {
  const Events = events.map(([EventType, vm, EventStatus = 'Scheduled']) => ({
    EventId: `C7061BAC-${EventType}-${vm}`,
    EventStatus,
    EventType,
    ResourceType: 'VirtualMachine',
    Resources: [vm],
    NotBefore: EventStatus === 'Scheduled' ? 'Mon, 11 Jan 2027 22:26:58 GMT' : '',
    Description: 'Host server is undergoing maintenance.',
    EventSource: 'Platform',
    DurationInSeconds: -1,
  }));
  return JSON.stringify({ DocumentIncarnation: 2, Events });
}

/** What Muster makes of a heartbeat's `notices`. */
export function noticesOf(cloud: string, sent = '') {
  const answers = sent.split(',').map((answer) => Buffer.from(answer, 'base64').toString().trim());
  return CLOUDS.find(({ name }) => name === cloud)?.readNotices?.(answers);
}
