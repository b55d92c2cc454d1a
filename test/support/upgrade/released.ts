import { execFileSync } from 'node:child_process';
import { mkdtempSync, readdirSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { build } from 'esbuild';
import type { Driver } from '../../../src/ledger/driver.js';
import { type ErrorCode, MusterError } from '../../../src/model/errors.js';
import { systemClock } from '../../../src/runtime/clock.js';
import type { Muster } from '../../../src/service/muster.js';
import { requirePrograms } from '../programs.js';
import { Replica } from '../world/replica.js';
import { type Document, MINUTE, type World } from '../world.js';

const ROOT = join(import.meta.dirname, '../../..');
/** Version 0.1.0, whose ledgers have format 1. */
const COMMIT = '0cc4a09';
const SIMULATED_CLOUD = 'test/support/world/cloud.ts';

function archive() {
  requirePrograms('git', 'tar');
  const paths = ['src', 'templates', 'proto', 'package.json', 'test/fakes', SIMULATED_CLOUD];
  try {
    return execFileSync('git', ['archive', COMMIT, ...paths], { cwd: ROOT, maxBuffer: 2 ** 28, stdio: 'pipe' });
  } catch (cause) {
    throw new Error(`Missing commit: ${COMMIT}, the released version. Run \`git fetch --unshallow\``, { cause });
  }
}

/** The two versions have a class each for errors, and the world knows only this version's. */
function withOurErrors(muster: Muster): Muster {
  const translate = (error: Error & { code: ErrorCode; details: Document }) => {
    throw error.name === 'MusterError' ? new MusterError(error.code, error.message, error.details) : error;
  };
  return {
    ...muster,
    call: (...args) => muster.call(...args).catch(translate),
    callAsNode: (...args) => muster.callAsNode(...args).catch(translate),
  };
}

/** The released code, compiled inside this checkout so that it finds the same packages. */
export async function checkOutReleased() {
  const tarball = archive();
  const root = mkdtempSync(join(ROOT, '.test-build-released-'));
  execFileSync('tar', ['-x', '-C', root], { input: tarball });
  const entryPoints = readdirSync(root, { recursive: true, encoding: 'utf8' })
    .filter((file) => file.endsWith('.ts') && !file.startsWith('src/ui'))
    .map((file) => join(root, file));
  await build({ entryPoints, outdir: root, outbase: root, format: 'esm', target: 'node20' });

  const modules = [
    'src/app.js',
    'src/config/secret.js',
    'src/ledger/ledger.js',
    'src/ledger/migrate.js',
    'src/ledger/open.js',
    'src/ledger/sqlite.js',
    'src/ledger/backup/backup.js',
    'src/integrations/slurm/definition.js',
    'src/integrations/webhooks/definition.js',
    'src/integrations/webhooks/receive.js',
    SIMULATED_CLOUD.replace(/ts$/, 'js'),
  ];
  const old: Document = Object.assign({}, ...(await Promise.all(modules.map((file) => import(join(root, file))))));

  /** Starts a released process in `world`, on a connection of its own to `database`, or else to its memory. */
  async function serve(world: World, database?: string) {
    const driver: Driver = database ? await old.openDriver(database, systemClock) : old.sqliteDriver(world.sqlite);
    if (!database) await old.migrate(driver);
    const replica = new Replica(world.clock, { ...world.database, driver, exclusive: driver.exclusive, replicas: [] });
    const { clock } = replica;
    const muster = old.createMuster({
      ledger: old.createLedger(replica.connect(), clock),
      clock,
      random: world.random,
      clouds: [old.simDefinition(world.clouds)],
      integrations: [old.webhooks, old.slurm],
      env: world.env,
      stateDir: '/nonexistent',
      fallback: {
        secretKey: new old.Secret('the secret key of a simulation'),
        adminToken: new old.Secret('the-admin-token'),
      },
      readConfig: async () => ({ document: structuredClone(world.config), baseDir: '/nonexistent' }),
    });
    replica.muster = withOurErrors(muster);
    world.database.replicas.push(replica);
    await world.settle(muster.start('https://muster.test'));
    replica.started = true;
    await world.run(MINUTE);
    return {
      replica,
      deliver: (webhook: string, delivery: object) => world.settle(old.receive(muster.core, webhook, delivery)),
      /** As `kill -9` does. */
      async kill() {
        replica.crash();
        await world.run(0);
        if (database) await driver.close();
      },
    };
  }

  return {
    cli: join(root, 'src/cli/main.js'),
    serve,
    backUp: (world: World, database: string, file: string): Promise<unknown> => old.backUp(database, file, world.clock),
    remove: () => rmSync(root, { recursive: true, force: true }),
  };
}

export type Released = Awaited<ReturnType<typeof checkOutReleased>>;
export type ReleasedProcess = Awaited<ReturnType<Released['serve']>>;
