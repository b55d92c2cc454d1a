import { connect } from 'node:net';
import ssh2, { type ServerHostKeyAlgorithm } from 'ssh2';
import { splitHostPort } from '../../config/addresses.js';
import { formatDuration } from '../../model/units.js';
import type { Clock } from '../../runtime/clock.js';
import { CloudError } from '../errors.js';
import type { HostSettings } from './definition.js';

export interface Login {
  host: HostSettings;
  user: string;
  key: ssh2.ParsedKey;
  connectTimeout: number;
}

export interface Command {
  /** Others on the host can read it, so it holds no value. */
  line: string;
  input: string;
}

export interface Result {
  stdout: string;
  stderr: string;
  /** The IP address that answered. */
  address?: string;
}

/** The code of the errors that no reboot explains. */
export const UNTRUSTED = 'UntrustedHost';

const MAX_OUTPUT = 256 * 1024;

export function unreachable({ address }: HostSettings, why: string): CloudError {
  const remedy = 'Bring the host back. If it is gone for good, `muster nodes forget` frees its slot.';
  return new CloudError('unknown', 'Unreachable', `${address} can't be reached: ${why}`, { remedy });
}

/** Done once, since a passphrase is made to be slow to apply. */
export function openPrivateKey(privateKey: string, passphrase?: string): ssh2.ParsedKey {
  const key = ssh2.utils.parseKey(privateKey, passphrase);
  if (!(key instanceof Error) && key.isPrivateKey()) return key;
  throw new CloudError('auth', 'BadKey', 'auth.privateKey is not an SSH private key, or its passphrase is wrong', {
    remedy: 'Name a key from ssh-keygen, and give auth.passphrase if it has one.',
  });
}

/** RSA keys sign with SHA-2 only. */
function algorithmsFor({ hostKey }: HostSettings): ServerHostKeyAlgorithm[] {
  const types = new Set(hostKey.map((key) => key.split(' ')[0]));
  return [...types].flatMap((type) =>
    type === 'ssh-rsa' ? ['rsa-sha2-512', 'rsa-sha2-256'] : [type as ServerHostKeyAlgorithm],
  );
}

function wrongKey({ address }: HostSettings): CloudError {
  return new CloudError('auth', UNTRUSTED, `${address} does not have the pinned host key`, {
    remedy: 'Find out why. If the key was replaced on purpose, put the new one in hostKey.',
  });
}

function distrust(client: ssh2.Client, host: HostSettings, key: Buffer): CloudError | undefined {
  if (!host.hostKey.some((pinned) => pinned.endsWith(` ${key.toString('base64')}`))) return wrongKey(host);
  // ssh2 has no public way to tell. Should this member be renamed, every host is refused.
  if ((client as { _protocol?: { _strictMode?: boolean } })._protocol?._strictMode === true) return undefined;
  return new CloudError('auth', UNTRUSTED, `${host.address} does not offer strict key exchange`, {
    remedy: "Update its SSH server: OpenSSH has it from 9.6, and in distributions' updates since December 2023.",
  });
}

function classify({ host, user }: Login, error: Error & { level?: string; code?: string }): CloudError {
  if (/no matching host key/.test(error.message)) return wrongKey(host);
  if (error.level !== 'client-authentication') return unreachable(host, error.message || String(error.code));
  return new CloudError('auth', 'SignInRefused', `${host.address} refuses the key for ${user}`, {
    remedy: "Add the public half of auth.privateKey to that user's authorized keys.",
  });
}

/** Runs one command over a connection of its own. Nothing is sent before the host has proved who it is. */
export function runCommand(login: Login, command: Command, clock: Clock, signal: AbortSignal): Promise<Result> {
  const { host, user, connectTimeout } = login;
  if (signal.aborted) return Promise.reject(unreachable(host, 'the call had ended'));
  const { host: name, port = 22 } = splitHostPort(host.address) ?? {};
  const socket = connect({ host: name, port, noDelay: true });
  const client = new ssh2.Client();
  const cleanUps: (() => void)[] = [() => socket.destroy()];

  return new Promise<Result>((resolve, reject) => {
    const giveUpAfter = (ms: number): (() => void) =>
      clock.after(ms, () => reject(unreachable(host, `no answer within ${formatDuration(ms)}`)));
    const signedIn = giveUpAfter(connectTimeout);
    const abort = (): void => reject(unreachable(host, 'the call was cut short'));
    signal.addEventListener('abort', abort);
    cleanUps.push(signedIn, giveUpAfter(3 * connectTimeout), () => signal.removeEventListener('abort', abort));

    function talk(error: Error | undefined, channel: ssh2.ClientChannel): void {
      if (error) {
        reject(unreachable(host, error.message));
        return;
      }
      const result: Result = { stdout: '', stderr: '', address: socket.remoteAddress };
      const keep = (stream: 'stdout' | 'stderr') => (chunk: string) => {
        result[stream] = (result[stream] + chunk).slice(-MAX_OUTPUT);
      };
      channel.setEncoding('utf8').on('data', keep('stdout'));
      channel.stderr.setEncoding('utf8').on('data', keep('stderr'));
      channel.on('error', (cause: Error) => reject(unreachable(host, cause.message)));
      channel.on('close', (code: unknown) => {
        if (typeof code === 'number') resolve(result);
        else reject(unreachable(host, 'the command was cut short'));
        client.end();
      });
      channel.end(command.input);
    }

    client.on('error', (error) => reject(classify(login, error)));
    client.on('close', () => reject(unreachable(host, 'the connection was closed')));
    client.on('ready', () => {
      signedIn();
      client.exec(command.line, talk);
    });
    const methods: ssh2.PublicKeyAuthMethod[] = [{ type: 'publickey', username: user, key: login.key }];
    client.connect({
      sock: socket,
      username: user,
      authHandler: methods,
      readyTimeout: 0,
      algorithms: { serverHostKey: algorithmsFor(host) },
      hostVerifier(key: Buffer): boolean {
        const error = distrust(client, host, key);
        if (error) reject(error);
        return !error;
      },
    });
  }).finally(() => {
    for (const cleanUp of cleanUps) cleanUp();
  });
}
