import { expect, it } from 'vitest';
import { gcp } from '../../src/clouds/gcp/definition.js';
import { systemClock } from '../../src/runtime/clock.js';
import { connect, drive, failureOf } from '../contract/suite.js';
import type { TokenOptions } from '../fakes/gcp/identity.js';
import { startGcp } from '../fakes/gcp.js';

async function start() {
  const time = { now: Date.now() };
  const clock = { ...systemClock, now: () => time.now };
  const fake = await startGcp({ clock });
  const driver = await drive(await connect(gcp, fake, { clock }));
  const [{ id, ref, owner }, sibling] = await driver.launch(driver.spec(2));
  return {
    fake,
    time,
    sibling,
    token: (options?: TokenOptions, holder = id) =>
      fake.identityToken(holder, `muster-launch:${owner.launch}`, options),
    attest: (proof: string) => driver.provider.attest?.(proof, { id, ref, launch: owner.launch }, driver.call),
    keyFetches: () => fake.requests.filter(({ url }) => url.pathname.endsWith('/certs')).length,
  };
}

it("accepts an instance's own token, and fetches the keys once for a whole batch", async () => {
  const { token, attest, keyFetches } = await start();
  const proof = await token();
  await Promise.all([attest(proof), attest(proof)]);
  await attest(`${proof}\n`);
  expect(keyFetches()).toBe(1);
});

it.each<[string, TokenOptions]>([
  ['another launch', { claims: { aud: 'muster-launch:other' } }],
  ['another issuer', { claims: { iss: 'https://example.org' } }],
  ['no expiry', { claims: { exp: undefined } }],
  ['no instance', { claims: { google: undefined } }],
  ['another project', { vm: { project_id: 'other' } }],
  ['another zone', { vm: { zone: 'us-central1-b' } }],
  ['a wrong signature', { signer: 'google-2' }],
])('refuses a token with %s', async (_, options) => {
  const { token, attest } = await start();
  expect((await failureOf(attest(await token(options)))).kind).toBe('auth');
});

it("refuses a sibling's token, an expired one, an unsigned one and plain text", async () => {
  const { token, attest, sibling, time } = await start();
  const own = await token();
  const unsigned = `${Buffer.from('{"alg":"none"}').toString('base64url')}.${own.split('.')[1]}.`;
  for (const proof of [await token({}, sibling.id), unsigned, 'hello', '']) {
    expect((await failureOf(attest(proof))).kind).toBe('auth');
  }
  time.now += 2 * 3_600_000;
  expect((await failureOf(attest(own))).message).toContain('exp');
});

it('follows a rotation of keys, asking at most once a minute', async () => {
  const { fake, token, attest, time, keyFetches } = await start();
  await attest(await token());
  fake.knobs.keyIds.push('google-2');
  const rotated = await token({ kid: 'google-2' });
  await failureOf(attest(rotated));
  expect(keyFetches()).toBe(1);
  time.now += 61_000;
  await attest(rotated);
  expect(keyFetches()).toBe(2);
});

it('does not blame the node when the keys cannot be read', async () => {
  const { fake, token, attest } = await start();
  fake.knobs.replies.push({ status: 503 });
  expect((await failureOf(attest(await token()))).kind).toBe('unknown');
  await attest(await token());
});
