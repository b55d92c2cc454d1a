import { arch, platform, release } from 'node:os';
import { stringify } from 'yaml';
import { parseObject } from '../client/errors.js';
import type { MusterClient } from '../client/index.js';
import { CLOUDS } from '../clouds/registry.js';
import { readConfigFile } from '../config/read-file.js';
import { readYaml } from '../config/read-yaml.js';
import { messageOf } from '../model/errors.js';
import { systemClock } from '../runtime/clock.js';
import { packageVersion } from '../runtime/version.js';
import { writeArchive } from './archive.js';
import { findLocalSecrets } from './local-secrets.js';
import { createRedactor } from './redact.js';

export interface DumpSources {
  env: NodeJS.ProcessEnv;
  cwd: string;
  configFile?: string;
  connect(): Promise<MusterClient>;
}

export interface Dump {
  file: string;
  contents: string[];
  missing: { what: string; why: string }[];
}

const PREFIXES = ['MUSTER', 'NODE', ...CLOUDS.flatMap((cloud) => cloud.variablePrefixes ?? [])];
/** The variables that change what Muster or a cloud's SDK does. No other is collected. */
const RELEVANT_VARIABLE = new RegExp(`^(${PREFIXES.join('|')})_|^(https?|no|all)_proxy$`, 'i');

/** Collects what it can, and lists the rest under `missing`. */
export async function writeDump(file: string, { env, cwd, configFile, connect }: DumpSources): Promise<Dump> {
  const missing: Dump['missing'] = [];
  async function attempt<T>(what: string, collect: () => Promise<T>): Promise<T | undefined> {
    try {
      return await collect();
    } catch (error) {
      missing.push({ what, why: messageOf(error) });
      return undefined;
    }
  }

  const source = configFile ? await attempt('the configuration file', () => readConfigFile(configFile)) : undefined;
  // A service that hangs is a common reason for a dump, so it gets one try.
  const once = { retries: 0 };
  const running = await attempt('the configuration in force', async () => {
    const { yaml, ...about } = await (await connect()).getConfig({}, once);
    return { ...about, document: readYaml(yaml).document };
  });
  const diagnostics = await attempt('pools, nodes, orphans, events and logs', async () => {
    const { state, logs, ...versions } = await (await connect()).getDiagnostics({}, once);
    return {
      versions,
      state: parseObject(state) ?? state,
      logs: logs.map((line) => parseObject(line) ?? line.trimEnd()),
    };
  });

  const secrets = findLocalSecrets(env, cwd, source);
  if (secrets.unreadable.length) {
    const why = "this process can't read them, so a copy pasted elsewhere in the file is not masked";
    missing.push({ what: `the values to scrub for ${secrets.unreadable.join(', ')}`, why });
  }
  const collected = {
    'config-file.yaml': source?.document,
    'config-in-force.yaml': running?.document,
    'state.json': diagnostics?.state,
    'logs.jsonl': diagnostics?.logs,
    'environment.json': Object.fromEntries(Object.entries(env).filter(([name]) => RELEVANT_VARIABLE.test(name))),
    'versions.json': {
      cli: { version: packageVersion(), nodeVersion: process.version, system: `${platform()} ${release()} ${arch()}` },
      service: diagnostics?.versions,
    },
    'summary.json': {
      takenAt: new Date(systemClock.now()).toISOString(),
      configFile,
      configRevision: running?.revision,
      configWarnings: running?.warnings,
      missing,
    },
  };

  const redact = createRedactor(secrets.values, collected);
  const entries = Object.entries(collected).filter(([, data]) => data !== undefined);
  await writeArchive(file, Object.fromEntries(entries.map(([name, data]) => [name, serialise(name, redact(data))])));
  return { file, contents: entries.map(([name]) => name), missing: redact(missing) };
}

function serialise(name: string, data: unknown): string {
  if (name.endsWith('.yaml')) return stringify(data, { lineWidth: 0 });
  if (name.endsWith('.jsonl'))
    return [data]
      .flat()
      .map((line) => `${JSON.stringify(line)}\n`)
      .join('');
  return `${JSON.stringify(data, undefined, 2)}\n`;
}
