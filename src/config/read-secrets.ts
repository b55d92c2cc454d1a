import { readFileSync, statSync } from 'node:fs';
import { MusterError } from '../model/errors.js';
import { createScrubber } from '../model/scrub.js';
import { checkSecrets } from './check-secrets.js';
import type { ConfigPath, Fault } from './faults.js';
import { PRIVATE_KEY } from './fields.js';
import { describeFileError, resolvePath } from './paths.js';
import { findSecretRefs, MASK, Secret, type SecretRef, type Secrets } from './secret.js';
import { isPostgresUrl } from './state-files.js';
import type { Config } from './types.js';

const MAX_BYTES = 2 ** 20;

type Absence = Omit<Fault, 'path'>;

const idOf = (ref: SecretRef): string => `${ref.kind}:${ref.from}`;

function readVariable(name: string, env: NodeJS.ProcessEnv): Secret | Absence {
  const value = Object.hasOwn(env, name) ? env[name] : undefined;
  if (value?.trim()) return new Secret(value);
  // What does not look like a variable's name may be the secret itself.
  const variable = /^[A-Z_][A-Z\d_]*$/.test(name) ? name : 'that it names';
  const message = `the environment variable ${variable} is ${value === undefined ? 'not set' : 'empty'}`;
  return { message, remedy: 'Set it where Muster runs' };
}

function readFile(path: string, mayBeEmpty: boolean): Secret | Absence {
  const absence = (flaw: string): Absence => ({
    message: `the file ${path} ${flaw}`,
    remedy: "Correct the file or its path. A relative path starts at the configuration's folder",
  });
  try {
    const stats = statSync(path);
    // A pipe or device could block the service for ever.
    if (!stats.isFile()) return absence('is not a regular file');
    if (stats.size > MAX_BYTES) return absence('is larger than 1 MiB');
    const secret = new Secret(readFileSync(path));
    return mayBeEmpty || secret.reveal() ? secret : absence('is empty');
  } catch (error) {
    return absence(describeFileError(error));
  }
}

/** Each place where the file names a secret. */
function referencesOf(config: Config): Map<SecretRef, ConfigPath> {
  const { provisioners, pools, integrations, ...service } = config;
  const found = [service, integrations].flatMap((part) => findSecretRefs(part, []));
  for (const { name, settings } of provisioners.values()) {
    found.push(...findSecretRefs(settings, ['provisioners', name]));
  }
  for (const { name, bootstrap, machines, integrations: own } of pools.values()) {
    found.push(...findSecretRefs({ bootstrap }, ['pools', name]), ...findSecretRefs(own, ['pools', name]));
    for (const { index, settings, provisioner } of machines) {
      const inherited = findSecretRefs(provisioner.settings, []).map(({ ref }) => idOf(ref));
      const all = findSecretRefs(settings, ['pools', name, 'machines', index]);
      found.push(...all.filter(({ ref }) => !inherited.includes(idOf(ref))));
    }
  }
  return new Map(found.map(({ ref, path }) => [ref, ref.writtenAt() ?? path]));
}

function holding(values: Map<string, Secret>, all: Secret[]): Secrets {
  return {
    get(ref: SecretRef): Secret {
      const value = values.get(idOf(ref));
      if (!value) throw new MusterError('internal', 'A secret was asked for that the configuration does not name');
      return value;
    },
    all: () => [...all],
  };
}

export interface GatheredSecrets {
  /** Gives a stand-in for each one that is missing. */
  secrets: Secrets;
  /** Those that this machine does not have. */
  missing: Fault[];
  /** Those that it has, but whose values won't do. */
  faults: Fault[];
}

export function gatherSecrets(config: Config, env: NodeJS.ProcessEnv): GatheredSecrets {
  const values = new Map<string, Secret>();
  const absent = new Set<string>();
  const missing: Fault[] = [];
  const faults: Fault[] = [];
  for (const [ref, path] of referencesOf(config)) {
    const mayBeEmpty = path.at(-3) === 'files' && path.at(-1) === 'source';
    const result =
      ref.kind === 'env' ? readVariable(ref.from, env) : readFile(resolvePath(config.baseDir, ref.from), mayBeEmpty);
    if (result instanceof Secret) values.set(idOf(ref), result);
    else {
      absent.add(idOf(ref));
      missing.push({ path, ...result });
    }
    // A public key goes to the cloud, which shows it to every node and to whoever may list them.
    if (result instanceof Secret && /PublicKey$/.test(String(path.at(-1))) && PRIVATE_KEY.test(result.reveal())) {
      faults.push({ path, message: 'names a private key', remedy: 'Name its .pub file' });
    }
  }
  const all = [...values.values()];
  // A database URL may be written in clear, password and all.
  if (typeof config.database === 'string' && isPostgresUrl(config.database)) all.push(new Secret(config.database));
  const standIns = [...absent].map((id) => [id, new Secret(MASK)] as const);
  const secrets = holding(new Map([...standIns, ...values]), all);
  faults.push(...checkSecrets(config, (ref) => values.get(idOf(ref))?.reveal()));
  return { secrets, missing, faults };
}

/** The ledger's path, or its URL with any password. */
export function revealDatabase({ database }: Config, secrets: Secrets): string {
  return typeof database === 'string' ? database : secrets.get(database).reveal();
}

export function scrubberOf(secrets: Secrets): (text: string) => string {
  return createScrubber(secrets.all().map((secret) => secret.bytes()));
}

/** Gives `secrets` itself unless one of these files has changed. A file that is missing or empty may be half-written. */
export function rereadFiles(config: Config, secrets: Secrets, refs: SecretRef[]): Secrets {
  const values = new Map<string, Secret>();
  for (const ref of refs.filter(({ kind }) => kind === 'file')) {
    const value = readFile(resolvePath(config.baseDir, ref.from), false);
    if (value instanceof Secret && !value.bytes().equals(secrets.get(ref).bytes())) values.set(idOf(ref), value);
  }
  if (!values.size) return secrets;
  // Flat, so that years of rotations don't make a chain.
  for (const ref of referencesOf(config).keys()) if (!values.has(idOf(ref))) values.set(idOf(ref), secrets.get(ref));
  return holding(values, [...values.values()]);
}
