import { createHash, randomBytes } from 'node:crypto';
import { afterAll, beforeAll, beforeEach, describe, expect, it } from 'vitest';
import type { NodeView } from '../../src/client/index.js';
import { requirePrograms } from '../support/programs.js';
import { waitFor } from '../support/wait.js';
import { canariesOf } from './rig/canary.js';
import type { Container } from './rig/container.js';
import { type Base, PATIENCE_MS, SERVICE_URL } from './rig/layout.js';
import type { CloudName, Instance } from './rig/metadata.js';
import { AS_USER, REACH, SETTLED } from './rig/probes.js';
import type { Service } from './rig/service.js';
import { openSite, type Remote, type Site } from './rig/site.js';

const SECRET = `canary-${randomBytes(16).toString('hex')}`;
const CREDENTIAL = '/run/muster-node/credentials/depot';

/** Boots are slow, so the clouds share out what doesn't depend on the cloud. */
const CLOUDS: { cloud: CloudName; base: Base; rebootsIn?: string; twin: 'clone' | 'stranger' }[] = [
  { cloud: 'aws', base: 'debian-12', rebootsIn: 'join', twin: 'clone' },
  { cloud: 'azure', base: 'debian-13-mixed', rebootsIn: 'inline', twin: 'stranger' },
  { cloud: 'gcp', base: 'debian-12', rebootsIn: 'inline', twin: 'clone' },
  { cloud: 'oci', base: 'debian-13-mixed', twin: 'stranger' },
  { cloud: 'ovh', base: 'debian-12', twin: 'clone' },
];

/** Each step prints the credential, as a careless installer would. */
const step = (name: string, run = '', reboot = false) => ({
  name,
  run: `echo ${name} >>/var/tmp/ran\necho "token: $(cat "$MUSTER_CREDENTIALS/depot")"\n${run}`,
  reboot,
});

/** A program that ignores SIGPIPE would end with 1 here, and a shell's loop not at all. */
const RECORD_SETTING = '{ yes || echo "$USER $HOME $(umask) $?" >/var/tmp/setting; } | head -n 1';

const AGENT = {
  busyCheck: 'test -e /run/job',
  onDrain: `touch /run/stopping
    "$MUSTER_WAIT_IDLE"
    touch /run/copying
    until [ -e /run/copied ]; do sleep 0.2; done`,
};

/** With noauto, as when a server is late, it falls to the bootstrap to mount again after a reboot. */
const mountOptions = (mode: string) => (mode === 'join' ? 'size=1m' : 'size=1m,noauto');

function poolsFor(rebootsIn?: string) {
  const pools = ['join', 'inline'].flatMap((mode) => {
    const hold = step('hold', 'touch /run/held\nuntil [ -e /run/go ]; do sleep 0.2; done');
    const working = {
      sharedFs: { uri: 'scratch', type: 'tmpfs', opts: mountOptions(mode), destination: '/data/shared' },
      bootstrap: {
        mode,
        metadataGuard: { allow: { users: ['daemon'] } },
        steps: [step('first', RECORD_SETTING, mode === rebootsIn), hold],
        ...(mode === 'join' && AGENT),
      },
    };
    const steps = [step('broken', 'echo no space left >&2\nexit 7'), step('never')];
    return [
      [mode, working],
      [`${mode}-failing`, { bootstrap: { mode, steps } }],
    ];
  });
  return Object.fromEntries(pools);
}

const HELD = 'test -e /run/held || test -e /var/lib/muster-node/failed';

/** All that the bootstrap is meant to do only once. */
const FINGERPRINT = `hostname
  findmnt -n /data/shared
  cat /var/tmp/ran /etc/hostname /etc/fstab /var/log/muster-bootstrap.log
  find /var/lib/muster-node /etc/systemd/system/muster-* /etc/ssl/certs/ca-certificates.crt -type f | sort | xargs sha256sum`;

const GUARDED = ['root', 'allowed-user', 'container-elsewhere'];

let site: Site;
beforeAll(() => {
  requirePrograms('systemd-nspawn');
  site = openSite();
});
afterAll(() => site?.close());

describe.each(CLOUDS)('on $cloud with $base', ({ cloud, base, rebootsIn, twin }) => {
  let service: Remote<Service>;
  let guest: Remote<Container>;
  let nodeId: string;
  let instance: Instance;
  let canaries: (string | Buffer)[];

  beforeAll(async () => {
    service = await site.make('service', { cloud, secret: SECRET, pools: poolsFor(rebootsIn) });
    return () => service.destroy();
  });

  beforeEach(({ onTestFailed }) => {
    onTestFailed(async () => console.error((await guest.console()).slice(-3000)));
  });

  async function boot(pool: string) {
    ({ nodeId, instance } = await service.launch(pool, `${pool}-1`));
    canaries = canariesOf(instance.userData, SECRET);
    guest = await site.make('container', instance, { base, cloudInit: cloud !== 'gcp' || pool.startsWith('inline') });
    await guest.powerOn();
    return () => guest.destroy();
  }

  const nodeWhen = (what: string, holds: (node: NodeView) => unknown) =>
    waitFor(what, () => service.node(nodeId).then((node) => (holds(node) ? node : undefined)), PATIENCE_MS);

  function nextHeartbeat() {
    const since = Date.now();
    return nodeWhen('a heartbeat', ({ heartbeatAt = '' }) => Date.parse(heartbeatAt) > since);
  }

  const lines = async (script: string) => (await guest.exec(script)).split('\n').filter(Boolean);
  const failedUnits = () => lines("systemctl --failed --plain --no-legend | cut -d' ' -f1");

  // The tests of one group share a machine, and run in order.
  describe.each(['join', 'inline'])('%s mode', (mode) => {
    const joins = mode === 'join';
    beforeAll(() => boot(mode));

    it('gives the credentials to root alone while the steps run', async () => {
      await guest.until(HELD);
      expect(await lines(`stat -c '%U %a' ${CREDENTIAL} "$(dirname ${CREDENTIAL})"`)).toEqual(['root 600', 'root 700']);
      expect(await guest.exec(`sha256sum <${CREDENTIAL}`)).toContain(createHash('sha256').update(SECRET).digest('hex'));
      const places = await guest.find(canaries);
      expect(places).toContain(CREDENTIAL);
      expect(places.filter((place) => !place.startsWith('/'))).toEqual([]);
      expect(await guest.exec(`${AS_USER} cat ${places.join(' ')} 2>/dev/null || :`)).toBe('');
      expect((await service.node(nodeId)).state).toBe('pending');
    });

    // cloud-init only warns of a fault in it.
    if (cloud !== 'gcp' && cloud !== 'oci') {
      it("has user data that cloud-init's schema accepts", async () => {
        const check = 'zcat -f /var/lib/cloud/seed/nocloud/user-data | cloud-init schema --config-file /dev/stdin';
        expect(await guest.exec(check)).toMatch(/^Valid (cloud-config|schema)/m);
      });
    }

    const interrupted = joins && cloud === 'gcp';
    if (interrupted) {
      it('takes a shutdown during a step for no failure', async () => {
        await guest.powerOff();
        await guest.powerOn();
        await guest.until(HELD);
        expect(await guest.exec(`cat ${CREDENTIAL}`)).toBe(SECRET);
      });
    }

    it(`runs each step once${mode === rebootsIn ? ', across the reboot that one asks for,' : ''} and registers`, async () => {
      await guest.exec('touch /run/go');
      await guest.until(SETTLED);
      expect(await failedUnits()).toEqual([]);
      expect(await lines('cat /var/tmp/ran')).toEqual(['first', 'hold', ...(interrupted ? ['hold'] : [])]);
      expect(await guest.exec('cat /var/tmp/setting')).toBe('root /root 0022 141');
      expect(await guest.boots()).toBe(mode === rebootsIn || interrupted ? 2 : 1);
      if (!joins) await service.cli('nodes', 'register', await guest.exec('hostname'));
      const node = await nodeWhen('the node to register', ({ state }) => state !== 'pending');
      expect(node).toMatchObject({ state: 'registered', ...(joins && { metadataGuard: 'on' }) });
    });

    it('has its name, its mount and the CA, and leaves the system usable by a user', async () => {
      expect(await lines('hostname; cat /etc/hostname')).toEqual([`${mode}-1`, `${mode}-1`]);
      expect(await lines('cat /etc/fstab')).toEqual([`scratch /data/shared tmpfs ${mountOptions(mode)} 0 0`]);
      expect(await guest.exec(`${AS_USER} findmnt -no SOURCE /data/shared`)).toBe('scratch');
      expect(await guest.exec(`${AS_USER} curl -sSo /dev/null -w '%{http_code}' ${SERVICE_URL}/healthz`)).toBe('200');
      expect(await lines('find /etc /usr/local /data -newer /etc/resolv.conf -path "*muster*" ! -perm -o=r')).toEqual(
        [],
      );
    });

    it('leaves no canary', async () => {
      expect(await guest.find(canaries)).toEqual([]);
      expect(await guest.exec('cat /var/log/muster-bootstrap.log')).toContain('token: ********');
      expect(await guest.console()).toContain('muster: ready');
      expect(await service.log()).not.toContain(SECRET);
    });

    it('keeps a user and a routed namespace from metadata', async () => {
      expect(await lines(REACH)).toEqual(GUARDED);
      await guest.exec('nft flush ruleset');
      if (joins) await guest.until('nft list table inet muster_guard');
      // Inline there is no agent to put the rules back, which shows that nothing else is in the way.
      expect(await lines(REACH)).toEqual(
        joins ? GUARDED : ['root', 'allowed-user', 'user', 'container', 'container-elsewhere'],
      );
    });

    let before: string;

    it('shuts down in good order', async () => {
      before = await guest.exec(FINGERPRINT);
      await guest.powerOff();
      expect(await guest.console()).not.toMatch(/A stop job is running for Muster|Failed .*Muster/);
    });

    if (joins) {
      it(`refuses a ${twin} with the same user data`, async ({ onTestFinished }) => {
        const id = twin === 'clone' ? instance.id : instance.id.replace(/.$/, (last) => (last === '0' ? '1' : '0'));
        const second = await site.make('container', { ...instance, id });
        onTestFinished(() => second.destroy());
        await second.powerOn();
        await second.until(`test ! -e /run/held || exit 0\n${SETTLED}`);
        const why = twin === 'clone' ? 'has already joined' : 'is not of the launch';
        expect(await second.exec('journalctl -u muster-boot')).toMatch(new RegExp(`not joined: HTTP 403.*${why}`));
        expect(await second.exec('ls /var/tmp')).not.toContain('ran');
        expect(await second.find(canaries)).toEqual([]);
        expect((await service.node(nodeId)).state).toBe('registered');
      });
    }

    it('is the same after a reboot', async () => {
      await guest.powerOn();
      await guest.until(SETTLED);
      expect(await failedUnits()).toEqual([]);
      expect(await guest.exec(FINGERPRINT)).toBe(before);
      expect(await guest.find(canaries)).toEqual([]);
      expect(await lines(REACH)).toEqual(GUARDED);
      if (joins) expect(await nextHeartbeat()).toMatchObject({ state: 'registered', metadataGuard: 'on' });
      if (cloud === 'gcp') expect(await guest.exec('journalctl -b')).toContain('startup-script exit status 0');
    });

    if (!joins) return;

    it('has its agent return after an outage of the service, and after it is killed', async () => {
      await service.stop();
      await guest.until("journalctl -b -u muster-agent | grep -q 'heartbeat failed: curl'");
      await service.start();
      expect((await nextHeartbeat()).state).toBe('registered');
      expect(await guest.exec('systemctl show -P NRestarts muster-agent')).toBe('0');
      if (cloud !== 'aws') return;
      await guest.exec('systemctl kill --signal=KILL muster-agent');
      await guest.until('[ "$(systemctl show -P NRestarts muster-agent)" = 1 ]');
      expect((await nextHeartbeat()).state).toBe('registered');
    });

    it('is deleted only once it is idle and onDrain has ended', async () => {
      await guest.exec('touch /run/job');
      await nodeWhen('the node to be busy', ({ busy }) => busy);
      await service.cli('nodes', 'delete', nodeId);
      await guest.until('test -e /run/stopping');
      expect(await nextHeartbeat()).toMatchObject({ state: 'draining', busy: true });
      await guest.exec('test ! -e /run/copying && rm /run/job');
      await guest.until('test -e /run/copying');
      await nodeWhen('the node to be idle', ({ busy }) => !busy);
      expect((await nextHeartbeat()).state).toBe('draining');
      await guest.exec('touch /run/copied');
      await nodeWhen('the node to go', ({ state }) => state === 'terminated');
    });
  });

  describe.each(['join', 'inline'])('a failed step in %s mode', (mode) => {
    beforeAll(() => boot(`${mode}-failing`));

    it('ends the boot, and says why', async () => {
      await guest.until(SETTLED);
      expect(await failedUnits()).toEqual(['muster-boot.service']);
      expect(await lines('cat /var/tmp/ran')).toEqual(['broken']);
      const shown = mode === 'join' ? await service.cli('nodes', 'show', nodeId) : await guest.console();
      expect(shown).toMatch(/broken"? failed with exit code 7/);
      expect(shown).toMatch(/token: \*{8}\s.*no space left/s);
      expect(shown).not.toContain(SECRET);
    });

    it('leaves no canary, by a search that finds those that are planted', async () => {
      expect(await guest.find(canaries)).toEqual([]);
      await guest.exec(`echo ${SECRET} | tee /run/plain /dev/console | systemd-cat
        echo x${SECRET} | base64 >/var/lib/encoded
        echo ${SECRET} | gzip >/tmp/zipped`);
      const planted = ['/run/plain', '/var/lib/encoded', '/tmp/zipped', 'journal', 'console'];
      await expect.poll(() => guest.find(canaries), { timeout: 60_000 }).toEqual(expect.arrayContaining(planted));
    });
  });
});
