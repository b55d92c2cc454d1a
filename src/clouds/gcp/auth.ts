import { readFile } from 'node:fs/promises';
import { homedir } from 'node:os';
import { join } from 'node:path';
import { googleAuthLibrary } from 'google-gax';
import { z } from 'zod';
import type { ProviderContext } from '../definition.js';
import { CloudError } from '../errors.js';
import { defaultClient, type SignedIn } from './default-client.js';
import type { GcpSettings } from './definition.js';

const COMPUTE_SCOPE = 'https://www.googleapis.com/auth/compute';

const serviceAccountKey = z.object({
  client_email: z.string(),
  private_key: z.string(),
  private_key_id: z.string().optional(),
});

export interface Credentials {
  headers(): Promise<Headers>;
  /** GCP has refused them, so nothing that was kept should be used again. */
  forget?(): void;
}

/** The key signs its own tokens, so no token service is called. A parser's message would quote the key. */
function withKey(read: () => string, scope: string): Credentials {
  let kept: { text: string; signer: InstanceType<typeof googleAuthLibrary.JWTAccess> } | undefined;
  return {
    async headers() {
      const text = read();
      try {
        if (kept?.text !== text) {
          const key = serviceAccountKey.parse(JSON.parse(text));
          kept = {
            text,
            signer: new googleAuthLibrary.JWTAccess(key.client_email, key.private_key, key.private_key_id),
          };
        }
        return kept.signer.getRequestHeaders(undefined, undefined, scope);
      } catch {
        throw new CloudError('auth', 'BadKeyFile', "auth.keyFile is not a service account's JSON key", {
          remedy: 'Make one with `gcloud iam service-accounts keys create`, or leave `auth` out for other credentials',
        });
      }
    },
  };
}

/** Empty where there is none, as on a VM with a service account. */
function readDefaultsFile(): Promise<string> {
  const { GOOGLE_APPLICATION_CREDENTIALS: upper, google_application_credentials: lower, APPDATA } = process.env;
  const folder = process.platform === 'win32' ? (APPDATA ?? '') : join(homedir(), '.config');
  const path = upper || lower || join(folder, 'gcloud', 'application_default_credentials.json');
  return readFile(path, 'utf8').catch(() => '');
}

/** Google's library reads its file once, so it is made anew when that changes. */
function withDefaults(projectId: string, scope: string): Credentials {
  let kept: { text: string; client: Promise<SignedIn> } | undefined;
  const forget = (): void => {
    kept = undefined;
    googleAuthLibrary.gcpMetadata.resetIsAvailableCache();
  };
  return {
    forget,
    async headers() {
      const text = await readDefaultsFile();
      if (kept?.text !== text) kept = { text, client: defaultClient(projectId, scope) };
      return kept.client
        .then((client) => client.getRequestHeaders())
        .catch((error: Error) => {
          forget();
          // A parser's message would quote the file.
          const cause = /JSON/.test(error.message) ? 'their file is not valid JSON' : error.message;
          throw new CloudError('auth', 'NoCredentials', `Application Default Credentials failed: ${cause}`, {
            remedy: 'Run `gcloud auth application-default login`, or set auth.keyFile',
          });
        });
    },
  };
}

function withToken(read: () => string): Credentials {
  return {
    async headers() {
      const token = read();
      if (/^[!-~]+$/.test(token)) return new Headers({ authorization: `Bearer ${token}` });
      throw new CloudError('auth', 'BadAccessToken', 'auth.accessToken is not one word of ASCII', {
        remedy: 'Give it the output of `gcloud auth print-access-token`',
      });
    },
  };
}

export function credentialsOf(
  { provisioner, secrets }: ProviderContext<GcpSettings>,
  scope = COMPUTE_SCOPE,
): Credentials {
  const { auth, project } = provisioner.settings;
  if (auth && 'keyFile' in auth) return withKey(() => secrets.get(auth.keyFile).reveal(), scope);
  if (auth) return withToken(() => secrets.get(auth.accessToken).reveal());
  if (!provisioner.endpoint) return withDefaults(project, scope);
  return {
    async headers() {
      throw new CloudError('auth', 'NoCredentials', 'Default credentials would call addresses besides `endpoint`', {
        remedy: 'Set auth.keyFile or auth.accessToken',
      });
    },
  };
}
