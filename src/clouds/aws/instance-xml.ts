// Reads the replies that describe instances. The SDK takes four times as long over them, in one stretch, and they are
// most of what a large fleet costs.
import { Readable } from 'node:stream';
import type { DescribeInstancesCommand, RunInstancesCommand } from '@aws-sdk/client-ec2';
import type { HttpResponse } from '@smithy/types';
import { SaxesParser } from 'saxes';
import type { Api, SendOptions } from './api.js';

/** One without items is read as its text, which is blank. */
type XmlSet<Item> = Item[] | string;

export interface Ec2Instance {
  instanceId?: string;
  instanceState?: { name?: string };
  instanceType?: string;
  placement?: { availabilityZone?: string };
  privateIpAddress?: string;
  ipAddress?: string;
  stateReason?: { code?: string; message?: string };
  tagSet?: XmlSet<{ key: string; value?: string }>;
}

interface Reservation {
  instancesSet?: XmlSet<Ec2Instance>;
}

/** RunInstances answers with one reservation, and DescribeInstances with a page of them. */
export interface InstancesReply extends Reservation {
  reservationSet?: XmlSet<Reservation>;
  nextToken?: string;
}

export function itemsOf<Item>(set: XmlSet<Item> | undefined): Item[] {
  return Array.isArray(set) ? set : [];
}

/** One that XML forbids, in a tag that somebody gave an instance, must not hide the whole page. */
const ODD_CHARACTER = /^(disallowed character|malformed character entity)\.$/;

/** Gives each element as its text, a list of its items, or an object of its children. Throws if it is cut short. */
async function readXml(body: Readable): Promise<object> {
  const parser = new SaxesParser({ position: false });
  const open: (unknown[] | Record<string, unknown> | undefined)[] = [{}];
  let text = '';
  const addText = (more: string): void => {
    text += more;
  };
  parser.on('text', addText);
  parser.on('cdata', addText);
  parser.on('error', (error) => {
    if (!ODD_CHARACTER.test(error.message)) throw error;
  });
  parser.on('opentag', ({ name }) => {
    open[open.length - 1] ??= name === 'item' ? [] : {};
    open.push(undefined);
    text = '';
  });
  parser.on('closetag', ({ name }) => {
    const value = open.pop() ?? text;
    const parent = open[open.length - 1] ?? {};
    if (Array.isArray(parent)) parent.push(value);
    else parent[name] = value;
  });
  for await (const chunk of body.setEncoding('utf8')) parser.write(chunk);
  parser.close();
  return Object.values(open[0] ?? {})[0] as object;
}

/** The SDK still signs and sends the request, and reads a refusal. */
export async function sendForInstances(
  { ec2 }: Api,
  command: DescribeInstancesCommand | RunInstancesCommand,
  options: SendOptions,
): Promise<InstancesReply> {
  let reply: InstancesReply = {};
  const sent = command as DescribeInstancesCommand;
  sent.middlewareStack.add(
    (next) => async (request) => {
      const result = await next(request);
      const response = result.response as HttpResponse;
      if (response.statusCode >= 300) return result;
      reply = await readXml(response.body);
      response.body = Readable.from([]);
      return result;
    },
    { step: 'deserialize', priority: 'low' },
  );
  await ec2.send(sent, options);
  return reply;
}
