import { existsSync } from 'node:fs';
import { homedir } from 'node:os';
import { join } from 'node:path';
import {
  type AuthenticationDetailsProvider,
  ConfigFileAuthenticationDetailsProvider,
  DefaultRequestSigner,
  InstancePrincipalsAuthenticationDetailsProviderBuilder,
  SimpleAuthenticationDetailsProvider,
} from 'oci-common';
import { messageOf } from '../../model/errors.js';
import type { ProviderContext } from '../definition.js';
import { CloudError } from '../errors.js';
import type { OciSettings } from './definition.js';

async function defaultCredentials(endpoint: string | undefined): Promise<AuthenticationDetailsProvider> {
  const path = process.env.OCI_CONFIG_FILE ?? join(homedir(), '.oci', 'config');
  if (existsSync(path)) return new ConfigFileAuthenticationDetailsProvider(path, process.env.OCI_CLI_PROFILE);
  if (endpoint)
    throw new Error(`${path} is missing, and an instance principal would call addresses besides \`endpoint\``);
  return new InstancePrincipalsAuthenticationDetailsProviderBuilder().build();
}

export async function createSigner({
  provisioner,
  secrets,
}: ProviderContext<OciSettings>): Promise<DefaultRequestSigner> {
  const { auth } = provisioner.settings;
  try {
    if (!auth) return new DefaultRequestSigner(await defaultCredentials(provisioner.endpoint));
    const key = secrets.get(auth.privateKey).reveal();
    const passphrase = auth.passphrase ? secrets.get(auth.passphrase).reveal() : null;
    // The console ends the keys that it makes with a line that no PEM parser expects.
    const pem = key.replace(/\s+OCI_API_KEY$/, '');
    return new DefaultRequestSigner(
      new SimpleAuthenticationDetailsProvider(auth.tenancy, auth.user, auth.fingerprint, pem, passphrase),
    );
  } catch (error) {
    // A parser's message may quote the key.
    const message = auth ? 'auth.privateKey is not a PEM key, or needs auth.passphrase' : messageOf(error);
    throw new CloudError('auth', 'NoCredentials', message, {
      remedy: "Set `auth` to an API key's tenancy, user, fingerprint and privateKey",
    });
  }
}
