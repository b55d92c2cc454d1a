import { expect, it } from 'vitest';
import { oci } from '../../src/clouds/oci/definition.js';
import { systemClock } from '../../src/runtime/clock.js';
import { connect, drive, failureOf } from '../contract/suite.js';
import { type IdentityOptions, identityFiles, proofOf } from '../fakes/oci/identity.js';
import { startOci } from '../fakes/oci.js';

const ID = 'ocid1.instance.oc1.phx.node';
const HOUR = 3_600_000;

async function start() {
  const time = { ahead: 0 };
  const clock = { ...systemClock, now: () => Date.now() + time.ahead };
  const fake = await startOci({ clock });
  const driver = await drive(await connect(oci, fake, { clock }));
  const attest = (text: string) => driver.provider.attest(text, { id: ID, ref: ID, launch: 'launch1' }, driver.call);
  return { fake, time, attest };
}

async function proof({
  id = ID,
  launch = 'launch1',
  age = 0,
  ...options
}: IdentityOptions & { id?: string; launch?: string; age?: number } = {}) {
  return proofOf(await identityFiles(id, Date.now() - age, options), `muster-launch:${launch}`);
}

it('admits instances after one request for the roots', async () => {
  const { fake, attest } = await start();
  const text = await proof();
  await Promise.all([attest(text), attest(text)]);
  expect(fake.requests).toHaveLength(1);
});

it.each([
  [{ id: `${ID}2` }, 'another instance'],
  [{ launch: 'launch2' }, 'did not sign'],
  [{ age: 3 * HOUR }, 'expired'],
  [{ age: -HOUR }, 'not valid yet'],
  [{ root: 'other' }, 'did not issue'],
  [{ intermediateIsCa: false }, 'did not issue'],
])('refuses a proof with %j', async (options, reason) => {
  const { attest } = await start();
  expect(await failureOf(attest(await proof(options)))).toMatchObject({
    kind: 'auth',
    message: expect.stringContaining(reason),
  });
});

it.each(['', 'a.b.c', btoa('-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----')])(
  'refuses %j unasked',
  async (text) => {
    const { fake, attest } = await start();
    expect((await failureOf(attest(text))).kind).toBe('auth');
    expect(fake.requests).toEqual([]);
  },
);

it('trusts a new root within a minute', async () => {
  const { fake, time, attest } = await start();
  await attest(await proof());
  fake.auth.roots.push('other');
  time.ahead = 60_000;
  await expect(attest(await proof({ root: 'other' }))).resolves.toBeUndefined();
});

it('lets a node try again when the roots are refused to Muster', async () => {
  const { fake, attest } = await start();
  fake.model.faults.add({ kind: 'auth' });
  expect((await failureOf(attest(await proof()))).kind).toBe('unknown');
});
