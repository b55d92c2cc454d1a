import { expect, it } from 'vitest';
import { CloudError } from '../../../src/clouds/errors.js';
import type { Driver } from '../driver.js';
import type { Cases } from '../suite.js';

/** Asks as the core does: again and again, about those that have not gone. Gives the last answer about the rest. */
async function keepRemoving(driver: Driver, refs: string[], enough: (left: Map<string, unknown>) => boolean) {
  const left = new Map<string, unknown>(refs.map((ref) => [ref, undefined]));
  await driver.until('the removal', async () => {
    for (const [ref, answer] of await driver.provider.remove([...left.keys()], driver.call)) {
      if (answer === 'gone' || answer === 'absent') left.delete(ref);
      else left.set(ref, answer);
    }
    return enough(left);
  });
  return left;
}

export const removalCases: Cases = ({ can }, start) => {
  it('removes 24 instances, of which the cloud has forgotten half, in a few calls for each', async () => {
    const driver = await start();
    const instances = await driver.launchMany(24);
    for (const { id } of instances.slice(0, 12)) driver.model.remove(id);
    driver.model.behaviour.lingerMs = 0;
    driver.permits.length = 0;
    await driver.removeAll(instances.map(({ ref }) => ref));
    expect(driver.model.live()).toEqual([]);
    expect(driver.permits.reduce((sum, { cost = 1 }) => sum + cost, 0)).toBeLessThanOrEqual(6 * 24);
  });

  if (can.singleLookups) {
    it('describes the others when the look-up of one fails', async () => {
      const driver = await start();
      const [bad, good] = (await driver.launchMany(2)).map(({ ref }) => ref) as [string, string];
      driver.model.faults.add({ kind: 'fail', on: 'describe', about: bad.split('/').at(-1), probability: 1 });
      expect([...(await driver.provider.describe([bad, good], driver.call)).keys()]).toEqual([good]);
    });
  }

  it.each(['fail', 'auth'] as const)('removes all the others when the deletion of one meets %s', async (kind) => {
    const driver = await start();
    const instances = await driver.launchMany(12);
    const [bad] = instances;
    driver.model.faults.add({ kind, on: 'remove', about: bad.ref.split('/').at(-1), probability: 1 });
    const refs = instances.map(({ ref }) => ref);
    const left = await keepRemoving(driver, refs, (rest) => rest.size === 1 && rest.get(bad.ref) instanceof CloudError);
    expect([...left.keys()]).toEqual([bad.ref]);
    expect(driver.model.live().map(({ id }) => id)).toEqual([bad.id]);
  });

  if (can.failAcceptedDeletion) {
    it('reports a deletion that failed after it was accepted, until one succeeds', async () => {
      const driver = await start();
      const [{ id, ref }] = await driver.launch();
      const answer = async () => (await driver.provider.remove([ref], driver.call)).get(ref);
      driver.model.undeletable.add(id);
      expect(await answer()).toBe('going');
      driver.harness.skip(3 * 60_000);
      for (let round = 0; round < 3; round++) expect(await answer()).toBeInstanceOf(CloudError);
      driver.model.undeletable.clear();
      await keepRemoving(driver, [ref], (left) => left.size === 0);
      expect(driver.model.live()).toEqual([]);
    });
  }
};
