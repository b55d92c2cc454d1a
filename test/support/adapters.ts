import { gcp } from '../../src/clouds/gcp/definition.js';
import { oci } from '../../src/clouds/oci/definition.js';
import { ovh } from '../../src/clouds/ovh/definition.js';
import { ovhMks } from '../../src/clouds/ovh-mks/definition.js';
import { connect, drive, type Overrides } from '../contract/suite.js';
import { startGcp } from '../fakes/gcp.js';
import { startOci } from '../fakes/oci.js';
import { startOvh } from '../fakes/ovh.js';
import { startOvhMks } from '../fakes/ovh-mks.js';

const ADAPTERS = {
  gcp: { definition: gcp, start: startGcp },
  oci: { definition: oci, start: startOci },
  ovh: { definition: ovh, start: startOvh },
  'ovh-mks': { definition: ovhMks, start: startOvhMks },
};

export type AdapterName = keyof typeof ADAPTERS;
export type FakeOf<N extends AdapterName> = Awaited<ReturnType<(typeof ADAPTERS)[N]['start']>>;

/** An adapter over its fake, for the length of the current test. `place` gives the address at which it is reached. */
export async function startAdapter<N extends AdapterName>(
  name: N,
  overrides: Overrides = {},
  place = (url: string) => url,
) {
  const fake = (await ADAPTERS[name].start()) as FakeOf<N>;
  const provisioner = { endpoint: place(fake.provisioner.endpoint as string), ...overrides.provisioner };
  const driver = await drive(await connect(ADAPTERS[name].definition, fake, { ...overrides, provisioner }));
  const checks = async () => (await driver.provider.check?.([driver.harness.machine], driver.call)) ?? [];
  return { fake, driver, checks };
}
