import type { ConfigPath, Fault } from '../../config/faults.js';
import type { Mount, Pool, Step } from '../../config/types.js';
import { repeats } from '../../config/values.js';
import { mountsOf } from '../fstab.js';
import { readShare } from './shares.js';

type Flaw = [message: string, remedy: string];

const MODES = ['0644', '0755', '0600', '0700'];
/** A device's name, or a name that Windows would change. */
export const BAD_FILE_NAME = /^(con|prn|aux|nul|com\d|lpt\d)(\.|$)|[. ]$/i;

function faults(path: ConfigPath, ...flaws: (Flaw | false)[]): Fault[] {
  return flaws.flatMap((flaw) => (flaw ? [{ path, message: flaw[0], remedy: flaw[1] }] : []));
}

function checkScript(path: ConfigPath, script: string | undefined, pool: Pool): Fault[] {
  const foreign = /^#!(?!.*(pwsh|powershell))/.test(script ?? '');
  const message = `names an interpreter, and the Windows nodes of the pool ${pool.name} run PowerShell`;
  return faults(path, foreign && [message, 'Write it in PowerShell, without the #! line']);
}

function checkSteps(path: ConfigPath, steps: Step[], pool: Pool): Fault[] {
  return steps.flatMap(({ run }, index) => checkScript([...path, index, 'run'], run, pool));
}

function checkCase(path: ConfigPath, names: string[]): Fault[] {
  return [...repeats(names.map((name) => name.toLowerCase()))].flatMap((index) =>
    faults(
      [...path, names[index] as string],
      ['differs from another only in case, which Windows ignores', 'Rename it'],
    ),
  );
}

function checkShare(mount: Mount, pool: Pool): (Flaw | false)[] {
  const { remote, user, credential, seal, unknown } = readShare(mount);
  const cannot = `Windows can't mount ${mount.uri}`;
  const signIn = 'Write username=USER,credentials=NAME, where bootstrap.credentials.NAME holds the password';
  return [
    !remote && [`${cannot}, which is not a share`, 'Write its uri as //server/share'],
    unknown.length > 0 && [
      `${cannot} with these opts: ${unknown.join(', ')}`,
      'Use only defaults, username, domain, credentials and seal',
    ],
    (!user !== !credential || (seal && !user)) && [`${cannot} without both username and credentials in opts`, signIn],
    !!credential &&
      !Object.hasOwn(pool.bootstrap.credentials, credential) && [
        `${cannot}: there is no credential named ${credential}`,
        signIn,
      ],
    /[:,=]/.test(mount.destination) && [`${cannot} at ${mount.destination}`, 'Use a destination such as /mnt/shared'],
  ];
}

function checkFiles(path: ConfigPath, pool: Pool): Fault[] {
  return pool.bootstrap.files.flatMap((file, index) => [
    ...faults(
      [...path, index, 'path'],
      file.path.startsWith('/') && [
        `is a Linux path, and the pool ${pool.name} runs Windows`,
        'Start it with a drive, such as C:\\, or give this pool its own files',
      ],
      file.path.split(/[\\/]/).some((name) => BAD_FILE_NAME.test(name)) && ['is no file name on Windows', 'Rename it'],
    ),
    ...faults(
      [...path, index, 'mode'],
      !MODES.includes(file.mode) && [
        'has no equivalent on Windows',
        "Use 0644 for the folder's own permissions, or 0600 for SYSTEM and Administrators only",
      ],
    ),
  ]);
}

/** Refuses whatever a Windows node could not honour. */
export function checkWindows(pool: Pool): Fault[] {
  const { bootstrap } = pool;
  const at = (...keys: string[]): ConfigPath => ['pools', pool.name, 'bootstrap', ...keys];
  const { users, networks } = bootstrap.metadataGuard.allow;
  const credentials = Object.keys(bootstrap.credentials);
  const provisioners = new Set(pool.machines.map((machine) => machine.provisioner));
  return [
    ...[...provisioners].flatMap(({ name, steps }) => checkSteps(['provisioners', name, 'steps'], steps, pool)),
    ...checkSteps(at('steps'), bootstrap.steps, pool),
    ...checkSteps(at('onStart'), bootstrap.onStart, pool),
    ...checkScript(at('job'), bootstrap.job, pool),
    ...checkSteps(at('teardown'), bootstrap.teardown, pool),
    ...checkScript(at('busyCheck'), bootstrap.busyCheck, pool),
    ...checkScript(at('onDrain'), bootstrap.onDrain, pool),
    ...checkCase(at('credentials'), credentials),
    ...checkCase(at('env'), Object.keys(bootstrap.env)),
    ...credentials.flatMap((name) =>
      faults(at('credentials', name), BAD_FILE_NAME.test(name) && ['is no file name on Windows', 'Rename it']),
    ),
    ...checkFiles(at('files'), pool),
    ...faults(
      at('packages'),
      bootstrap.packages.length > 0 && [
        'works only on Linux',
        'Give this pool "packages: []", and install what it needs in an early step',
      ],
    ),
    ...faults(
      at('ecrRegistries'),
      bootstrap.ecrRegistries.length > 0 && [
        'works only on Linux',
        'Give this pool "ecrRegistries: []", and sign in to the registry in a step',
      ],
    ),
    ...faults(
      at('metadataGuard'),
      networks.length > 0 && ["allows networks, but on Windows the guard doesn't cover containers", 'Remove networks'],
      users.some((user) => /^\d+$/.test(user)) && ['allows a numeric id, which Windows lacks', "Write the user's name"],
    ),
    ...faults(
      at('proxy'),
      [bootstrap.proxy?.http, bootstrap.proxy?.https].some((url) => /^https:/i.test(url ?? '')) && [
        "is reached over https, which Windows PowerShell can't do",
        'Give an http:// address for the proxy. Calls through it stay encrypted',
      ],
    ),
    ...pool.machines.flatMap((machine) =>
      mountsOf(machine).flatMap((mount) =>
        faults(['pools', pool.name, 'machines', machine.index], ...checkShare(mount, pool)),
      ),
    ),
  ];
}
