import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, it, onTestFinished, vi } from 'vitest';
import { aws } from '../../src/clouds/aws/definition.js';
import { systemClock } from '../../src/runtime/clock.js';
import { connect, drive, failureOf } from '../contract/suite.js';
import { EXTERNAL_ID, type Keys, ROLE } from '../fakes/ec2/sts.js';
import { startEc2 } from '../fakes/ec2.js';
import { folderWith } from '../support/cli.js';
import { behindProxy, useProxy } from '../support/proxy.js';

const MINUTE_MS = 60_000;
const OUTSIDER: Keys = { id: 'AKIAOUTSIDER', secret: 'outsider-secret', foreign: true };
const session = (name: string): Keys => ({ id: `ASIA${name}`, secret: `secret-${name}`, token: `token-${name}` });

async function start(auth?: object) {
  const time = { ahead: 0 };
  const clock = { ...systemClock, now: () => Date.now() + time.ahead };
  const ec2 = await startEc2({ clock });
  const folder = folderWith({ config: '' });
  vi.stubEnv('AWS_PROFILE', 'ops');
  vi.stubEnv('AWS_CONFIG_FILE', join(folder, 'config'));
  vi.stubEnv('AWS_SHARED_CREDENTIALS_FILE', join(folder, 'credentials'));
  onTestFinished(() => void vi.unstubAllEnvs());
  const write = (text: string) => writeFileSync(join(folder, 'credentials'), text);
  /** Makes these the only keys that AWS takes, and puts them in a profile. */
  const issue = (keys: Keys, profile = 'ops', more = '') => {
    ec2.sts.keys = [keys];
    const token = keys.token ? `aws_session_token=${keys.token}\n` : '';
    write(`[${profile}]\naws_access_key_id=${keys.id}\naws_secret_access_key=${keys.secret}\n${token}${more}`);
  };
  const open = async () => drive(await connect(aws, ec2, { clock, provisioner: { auth } }));
  return { ec2, time, write, issue, open };
}

describe("a profile's keys that are rewritten", () => {
  it('are picked up within a minute', async () => {
    const { time, issue, open } = await start();
    issue(session('OLD'));
    const driver = await open();
    await driver.launch();
    issue(session('NEW'));
    time.ahead = MINUTE_MS;
    expect(await driver.list()).toHaveLength(1);
  });

  it('are picked up at once when AWS refuses the old ones', async () => {
    const { issue, open } = await start();
    issue(session('OLD'));
    const driver = await open();
    await driver.launch();
    issue(session('NEW'));
    await failureOf(driver.list());
    expect(await driver.list()).toHaveLength(1);
  });

  it('stay in use while the file is empty', async () => {
    const { time, write, issue, open } = await start();
    issue(session('OLD'));
    const driver = await open();
    await driver.launch();
    write('');
    time.ahead = MINUTE_MS;
    expect(await driver.list()).toHaveLength(1);
  });
});

it("a profile's own role is assumed through the proxy", async () => {
  const proxy = await useProxy();
  const { ec2, issue, open } = await start();
  vi.stubEnv('AWS_ENDPOINT_URL_STS', behindProxy(ec2.url));
  issue(OUTSIDER, 'base', `[ops]\nrole_arn=${ROLE}\nexternal_id=${EXTERNAL_ID}\nsource_profile=base\n`);
  await (await open()).launch();
  expect(proxy.seen).toEqual([new URL(behindProxy(ec2.url)).host]);
});

describe('assumeRole', () => {
  async function assuming(externalId = EXTERNAL_ID) {
    const started = await start({ assumeRole: ROLE, externalId });
    started.issue(OUTSIDER);
    return { ...started, driver: await started.open() };
  }

  it('begins one session for calls that arrive together', async () => {
    const { ec2, driver } = await assuming();
    await Promise.all([driver.launch(), driver.list(), driver.list()]);
    expect(ec2.sts.sessions).toEqual(['muster-contract']);
  });

  it('starts from the keys in auth, where there are some', async () => {
    const keys = { accessKeyId: { env: 'FAKE_EC2_KEY_ID' }, secretAccessKey: { env: 'FAKE_EC2_SECRET' } };
    const { ec2, open } = await start({ ...keys, assumeRole: ROLE, externalId: EXTERNAL_ID });
    Object.assign(ec2.sts, { keys: ec2.sts.keys.map((own) => ({ ...own, foreign: true })) });
    expect(await (await open()).launch()).toHaveLength(1);
  });

  it('renews the session before it ends', async () => {
    const { ec2, time, driver } = await assuming();
    await driver.list();
    time.ahead = 56 * MINUTE_MS;
    await driver.list();
    expect(ec2.sts.sessions).toHaveLength(2);
  });

  it('keeps a session that is still good while STS is down', async () => {
    const { ec2, time, driver } = await assuming();
    await driver.launch();
    ec2.sts.outage = true;
    time.ahead = 56 * MINUTE_MS;
    expect(await driver.list()).toHaveLength(1);
  });

  it('knows that a launch was not sent when STS is down', async () => {
    const { ec2, driver } = await assuming();
    ec2.sts.outage = true;
    expect(await driver.send(driver.prepare(driver.spec()))).toMatchObject({ kind: 'done', instances: [] });
  });

  it('points at the trust policy when the external id is wrong', async () => {
    const { driver } = await assuming('mistyped');
    const advice = { remedy: expect.stringMatching(/trust policy.*externalId/) };
    expect(await failureOf(driver.list())).toMatchObject({ kind: 'auth', advice });
  });

  it.each([
    [{ assumeRole: 'muster' }, /assumeRole.*ARN/],
    [{ externalId: 'x' }, /assumeRole.*required/],
    [{ assumeRole: ROLE, accessKeyId: 'AKIA' }, /secretAccessKey.*required/],
    [{}, /accessKeyId.*required/],
  ])('refuses the auth %j', async (auth, message) => {
    await expect((await start(auth)).open()).rejects.toThrow(message);
  });
});
