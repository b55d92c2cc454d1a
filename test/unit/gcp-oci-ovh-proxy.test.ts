import { describe, expect, it } from 'vitest';
import type { Overrides } from '../contract/suite.js';
import { SERVICE_ACCOUNT } from '../fakes/ovh/api.js';
import { type AdapterName, startAdapter } from '../support/adapters.js';
import { behindProxy, useProxy } from '../support/proxy.js';

describe.each<[AdapterName, Overrides['provisioner']]>([
  ['gcp', {}],
  ['oci', {}],
  ['ovh', {}],
  ['ovh', { auth: SERVICE_ACCOUNT }],
  ['ovh-mks', {}],
])('%s with %j, behind a proxy,', (cloud, provisioner) => {
  it('signs in, checks, launches and deletes', async () => {
    await useProxy();
    const { fake, driver, checks } = await startAdapter(cloud, { provisioner }, behindProxy);
    expect((await checks()).filter(({ ok, unchecked }) => !ok || unchecked)).toMatchObject([{ name: 'launching' }]);
    await driver.removeAll((await driver.launch()).map(({ ref }) => ref));
    expect(fake.model.all).toMatchObject([{ state: 'gone' }]);
  });
});

it("reads Google's signing keys through the proxy", async () => {
  await useProxy();
  const { fake, driver } = await startAdapter('gcp', {}, behindProxy);
  const [{ id, ref }] = await driver.launch();
  const token = await fake.identityToken(id, 'muster-launch:launch1');
  await expect(driver.provider.attest(token, { id, ref, launch: 'launch1' }, driver.call)).resolves.toBeUndefined();
});
