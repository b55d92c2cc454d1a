import { once } from 'node:events';
import { setFlagsFromString } from 'node:v8';
import { dashboard } from '../api/http/dashboard.js';
import { SignInCodes } from '../api/http/dashboard-codes.js';
import { stopLocalNodes } from '../clouds/local/stop-all.js';
import { defaultSource } from '../config/default-source.js';
import { readConfigFile } from '../config/read-file.js';
import { stateDirOf } from '../config/state-files.js';
import { messageOf } from '../model/errors.js';
import { systemClock } from '../runtime/clock.js';
import { type Logger, stderrLogger } from '../runtime/logger.js';
import { systemRandom } from '../runtime/random.js';
import { countRemains, deleteEveryNode, describeRemains, PROCESS_CALLER, type Remains } from './farewell.js';
import { greet } from './greeting.js';
import { type RunningServer, startServer } from './server.js';
import { watchForStop } from './signals.js';

/** Runs the service as this process's job, and resolves once it has shut down. */
export async function serve({ configFile }: { configFile?: string }): Promise<void> {
  const { env } = process;
  // The SDK's notice about Node 20 would break the log's JSON lines.
  env.AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED ??= 'true';
  // On a large machine V8 lets the heap quadruple between collections, and each listing makes much garbage.
  setFlagsFromString('--heap-growing-percent=25');
  const logger = stderrLogger(env);
  const stop = watchForStop(env, logger.log);
  for (const event of ['uncaughtException', 'unhandledRejection']) {
    // Node's own report would not be scrubbed.
    process.on(event, (err) => {
      logger.log.error({ err }, 'Muster crashed. The ledger holds all that was acknowledged');
      process.exit(1);
    });
  }

  const codes = new SignInCodes(systemClock, systemRandom());
  const starting = startServer({
    readConfig: async () => (configFile ? readConfigFile(configFile) : defaultSource(process.cwd(), env)),
    env,
    logger,
    signal: stop.signal,
    plugins: [dashboard(codes)],
  });
  process.on('SIGHUP', () => {
    // A start that fails is reported below.
    starting.then((server) => (stop.signal.aborted ? undefined : reload(server, logger))).catch(() => {});
  });

  let server: RunningServer;
  try {
    server = await starting;
  } catch (error) {
    if (error === stop.signal.reason) return;
    stop.abort();
    throw error;
  }
  greet(server, configFile, codes, logger);
  if (!stop.signal.aborted) await once(stop.signal, 'abort');
  await (configFile ? stopAndKeepNodes(server, logger) : stopWithNodes(server, logger));
}

async function reload({ muster }: RunningServer, { log }: Logger): Promise<void> {
  try {
    log.info(await muster.call('reloadConfig', PROCESS_CALLER, {}), 'Reloaded the configuration');
  } catch (error) {
    log.warn({}, `The reload was refused, and the running configuration stays in force. ${messageOf(error)}`);
  }
}

async function stopAndKeepNodes(server: RunningServer, logger: Logger): Promise<void> {
  let remains: Remains | undefined;
  await server.close(async () => {
    remains = await countRemains(server.muster).catch(() => undefined);
  });
  const summary = remains ? describeRemains(remains) : 'The ledger could not say how many nodes still run';
  logger.announce({ ...remains }, `Muster has stopped. ${summary}.`);
}

async function stopWithNodes(server: RunningServer, logger: Logger): Promise<void> {
  try {
    await server.close(() => deleteEveryNode(server.muster));
  } finally {
    await stopLocalNodes(stateDirOf(server.config));
  }
  logger.announce({ nodes: 0 }, 'Muster has stopped, and so have its local nodes.');
}
