import { gunzipSync } from 'node:zlib';
import { expect, it } from 'vitest';
import { ownerTags } from '../../../src/clouds/requests.js';
import type { Driver } from '../driver.js';
import type { Cases } from '../suite.js';
import { idsOf } from './lifecycle.js';

export const FOR_EVER = 3_600_000;

/** Some clouds refuse a launch. Others accept it, and leave a failed instance that has to be deleted. */
async function expectRefusal(driver: Driver, kind: string) {
  const { instances = [], ...outcome } = await driver.attempt(driver.prepare(driver.spec()));
  expect(outcome.kind).toBe('done');
  let error = outcome.kind === 'done' ? outcome.shortfall : undefined;
  for (const { ref, error: known } of instances) {
    error ??=
      known ??
      (await driver.until('the instance to fail', async () => {
        const found = await driver.describe(ref);
        return typeof found === 'object' && found.error;
      }));
  }
  expect(error).toMatchObject({ kind, code: expect.stringMatching(/\w/) });
  await driver.removeAll(instances.map(({ ref }) => ref));
  expect(driver.model.live()).toEqual([]);
  expect(driver.harness.leftovers?.() ?? []).toEqual([]);
}

/** These compare what the adapter says with what the model holds. */
export const truthCases: Cases = ({ can }, start) => {
  it('sends type, market, tags and user data as given, in one call', async () => {
    const driver = await start();
    const tags: Record<string, string> = can.tags === false ? {} : { team: 'physics' };
    const machine = { ...driver.harness.machine, tags };
    const spec = driver.spec(driver.batch(3), { machine });
    const instances = await driver.launch(spec);
    expect(idsOf(driver.model.live())).toEqual(idsOf(instances));
    expect(driver.model.callCount('launch')).toBe(1);
    for (const made of driver.model.live()) {
      expect(made).toMatchObject({ type: machine.type, market: 'on-demand' });
      if (can.userData !== false) expect(made.userData.toString()).toBe(spec.userData);
      if (can.tags !== false) expect(made.tags).toMatchObject({ ...ownerTags(spec.owner), team: 'physics' });
    }
    expect(await driver.running(instances[0].ref)).toMatchObject({ type: machine.type, zone: expect.any(String) });
  });

  if (can.userData !== false) {
    it('gets the longest user data through, with gzip where the node unpacks it', async () => {
      const driver = await start();
      const { maxBytes = 0, gzip = false } = driver.harness.machine.provisioner.cloud.userData.linux ?? {};
      const userData = '#!/bin/sh\n'.padEnd(gzip ? 2 * maxBytes : maxBytes, '#');
      await driver.launch(driver.spec(1, { userData }));
      const sent = driver.model.all[0]?.userData ?? Buffer.alloc(0);
      expect((gzip ? gunzipSync(sent) : sent).toString()).toBe(userData);
    });
  }

  it('names a bucket for every request but the creating one', async () => {
    const driver = await start();
    const [{ ref }] = await driver.launch();
    await driver.list();
    await driver.describe(ref);
    await driver.specs();
    await driver.provider.check?.([driver.harness.machine], driver.call);
    await driver.removeAll([ref]);
    expect(driver.permits.filter(({ bucket }) => bucket === undefined)).toHaveLength(1);
  });

  it('says going until the instance is really gone, and leaves nothing behind', async () => {
    const driver = await start();
    const [slow, quick] = (await driver.launchMany(2)).map(({ ref }) => ref) as [string, string];
    await driver.removeAll([quick]);
    expect(driver.model.liveCount()).toBe(1);
    expect(driver.harness.leftovers?.() ?? []).toEqual([]);
    driver.model.behaviour.deleteMs = FOR_EVER;
    for (let round = 0; round < 3; round++) {
      expect((await driver.provider.remove([slow], driver.call)).get(slow)).toBe('going');
    }
    expect(driver.model.live().map(({ state }) => state)).toEqual(['going']);
    expect(['gone', 'absent']).not.toContain(await driver.stateOf(slow));
  });

  it('still counts a stopped instance, and removes it', async () => {
    const driver = await start();
    const [{ id, ref }] = await driver.launch();
    driver.model.stop(id);
    expect(await driver.stateOf(ref)).toBe('stopped');
    expect(idsOf(await driver.listLive())).toEqual([id]);
    await driver.removeAll([ref]);
    expect(driver.model.live()).toEqual([]);
  });

  it('sees a deletion by hand', async () => {
    const driver = await start();
    const [{ id, ref }] = await driver.launch();
    driver.model.remove(id);
    await driver.until('the deletion', () => !driver.model.liveCount());
    expect(await driver.listLive()).toEqual([]);
    expect(['gone', 'absent']).toContain(await driver.stateOf(ref));
  });

  it("lists another ledger's instances, and not another cluster's", async () => {
    const driver = await start();
    const launchAs = (changes: object) =>
      driver.attempt(driver.prepare(driver.spec(1, { owner: { ...driver.spec().owner, ...changes } })));
    const ours = await launchAs({ ledger: 'otherledger0' });
    // The adapter may not recognise what it made for another cluster, so only the call matters.
    await driver.send(driver.prepare(driver.spec(1, { owner: { ...driver.spec().owner, cluster: 'contract-2' } })));
    await driver.until('both instances', () => driver.model.liveCount() === 2);
    expect(await driver.list()).toMatchObject([{ id: ours.instances?.[0]?.id, owner: { ledger: 'otherledger0' } }]);
  });

  it('classifies a stockout as capacity', async () => {
    const driver = await start();
    driver.model.setStock(0);
    await expectRefusal(driver, 'capacity');
  });

  it('classifies a full quota', async () => {
    const driver = await start();
    driver.model.setQuota(0);
    await expectRefusal(driver, 'quota');
  });

  if (can.batch) {
    it('keeps what a partial launch gave, with a capacity shortfall', async () => {
      const driver = await start();
      driver.model.setStock(2);
      const outcome = await driver.attempt(driver.prepare(driver.spec(3)));
      expect(outcome).toMatchObject({ kind: 'done', shortfall: { kind: 'capacity' } });
      expect(driver.model.liveCount()).toBe(2);
      expect(idsOf(outcome.instances)).toEqual(idsOf(driver.model.live()));
    });

    it('launches all or none when asked for the whole', async () => {
      const driver = await start();
      driver.model.setStock(2);
      const outcome = await driver.attempt(driver.prepare(driver.spec(3, { whole: true })));
      expect(outcome).toMatchObject({ kind: 'done', instances: [], shortfall: { kind: 'capacity' } });
      expect(driver.model.live()).toEqual([]);
    });

    it('never calls part of a batch all of it while the listing hides the rest', async () => {
      const driver = await start();
      const spec = driver.spec(3);
      await driver.launch(spec);
      driver.model.faults.add({ kind: 'partial-list', probability: 1 });
      const outcome = await driver.lookUp(driver.prepare(spec));
      expect(outcome.kind === 'unknown' || outcome.instances.length === 3).toBe(true);
    });
  }

  if (can.spot) {
    it('buys spot, and lets go of a preempted instance', async () => {
      const driver = await start();
      const machine = { ...driver.harness.machine, market: 'spot' as const };
      const [{ id, ref }] = await driver.launch(driver.spec(1, { machine }));
      expect(driver.model.get(id)?.market).toBe('spot');
      driver.model.behaviour.deleteMs = FOR_EVER;
      driver.model.preempt(id);
      expect(await driver.describe(ref)).toMatchObject({ id, state: 'going', preempted: true });
      Object.assign(driver.model.get(id) ?? {}, { goneAt: driver.model.clock.now() });
      await driver.until('the preemption', () => !driver.model.liveCount());
      expect(['gone', 'absent']).toContain(await driver.stateOf(ref));
      expect(driver.harness.leftovers?.() ?? []).toEqual([]);
    });
  }

  if (can.paging) {
    it('lists every page, and throws when a later one fails', async () => {
      const driver = await start();
      const instances = await driver.launchMany(5);
      driver.model.behaviour.pageSize = 2;
      const before = driver.model.callCount('list');
      expect(idsOf(await driver.list())).toEqual(idsOf(instances));
      expect(driver.model.callCount('list') - before).toBeGreaterThanOrEqual(3);
      driver.model.faults.add({ kind: 'fail', on: 'list', skip: 1 });
      await expect(driver.list()).rejects.toMatchObject({ kind: 'unknown' });
    });
  }
};
