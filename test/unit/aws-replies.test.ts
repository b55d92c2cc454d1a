import { DescribeInstancesCommand, EC2Client } from '@aws-sdk/client-ec2';
import { expect, it } from 'vitest';
import { REGION } from '../fakes/ec2/account.js';
import { openAws } from '../fakes/ec2/open.js';
import { gateways } from '../fakes/http.js';

/** Indented, with the elements whose names come again deeper down, as in the API's reference. */
const instance = (n: number) => `
          <item>
            <instanceId>i-${String(n).padStart(17, '0')}</instanceId>
            <instanceState>
              <code>80</code>
              <name>stopped</name>
            </instanceState>
            <reason/>
            <productCodes>
            </productCodes>
            <instanceType>c6i.large</instanceType>
            <placement>
              <availabilityZone>${REGION}a</availabilityZone>
              <groupName/>
            </placement>
            <monitoring><state>disabled</state></monitoring>
            <privateIpAddress>10.0.${n >> 8}.${n % 256}</privateIpAddress>
            <stateReason>
              <code>Server.InternalError</code>
              <message>&lt;${n}&gt; &amp; &#x41;<![CDATA[<b>]]>${'€'.repeat(150)}</message>
            </stateReason>
            ${n % 2 ? '<tagSet/>' : '<tagSet><item><key>Name</key><value/></item><item><key>odd</key><value>\x01&#x1b;</value></item></tagSet>'}
            <networkInterfaceSet>
              <item>
                <privateIpAddress>192.0.2.1</privateIpAddress>
                <association><publicIp>198.51.100.1</publicIp></association>
              </item>
            </networkInterfaceSet>
          </item>`;

const LISTING = `<?xml version="1.0" encoding="UTF-8"?>
<DescribeInstancesResponse xmlns="http://ec2.amazonaws.com/doc/2016-11-15/">
  <requestId>1</requestId>
  <reservationSet>
    <item><groupSet/><instancesSet>${instance(0)}</instancesSet></item>
    <item><instancesSet/></item>
    <item><instancesSet>${Array.from({ length: 400 }, (_, n) => instance(n + 1)).join('')}</instancesSet></item>
  </reservationSet>
</DescribeInstancesResponse>`;

async function answeredWith(body: string) {
  const opened = await openAws();
  gateways.set(opened.model, { status: 200, body });
  return opened;
}

it('reads a listing as the SDK does, though it comes in many parts', async () => {
  const { driver, ec2 } = await answeredWith(LISTING);
  const credentials = { accessKeyId: ec2.env.FAKE_EC2_KEY_ID, secretAccessKey: ec2.env.FAKE_EC2_SECRET };
  const sdk = new EC2Client({ region: REGION, endpoint: ec2.url, credentials });
  const { Reservations = [] } = await sdk.send(new DescribeInstancesCommand({})).finally(() => sdk.destroy());
  const expected = Reservations.flatMap(({ Instances = [] }) => Instances).map((each) => ({
    id: each.InstanceId,
    state: each.State?.Name,
    type: each.InstanceType,
    zone: each.Placement?.AvailabilityZone,
    address: each.PrivateIpAddress,
    publicAddress: each.PublicIpAddress,
    error: { message: each.StateReason?.Message },
  }));
  expect(expected).toHaveLength(401);
  expect(await driver.list()).toMatchObject(expected);
});

it.each([
  ['between two instances', LISTING.slice(0, LISTING.lastIndexOf(instance(400)))],
  ['before its last tag', LISTING.slice(0, LISTING.lastIndexOf('</'))],
  ['within a tag', LISTING.slice(0, -3)],
])('takes a listing that is cut short %s for no answer', async (_, body) => {
  const { driver } = await answeredWith(body);
  await expect(driver.list()).rejects.toMatchObject({ kind: 'unknown' });
});
