import { GoogleAuth, googleAuthLibrary } from 'google-gax';
import { z } from 'zod';
import type { ProviderContext } from '../definition.js';
import { CloudError } from '../errors.js';
import type { GcpSettings } from './definition.js';

const SCOPE = 'https://www.googleapis.com/auth/compute';

const serviceAccountKey = z.object({
  client_email: z.string(),
  private_key: z.string(),
  private_key_id: z.string().optional(),
});

export type Authorize = () => Promise<Headers>;

/** The key signs its own tokens, so no token service is called. A parser's message would quote the key. */
function withKey(keyFile: string): Authorize {
  let signer: InstanceType<typeof googleAuthLibrary.JWTAccess> | undefined;
  return async () => {
    try {
      if (!signer) {
        const key = serviceAccountKey.parse(JSON.parse(keyFile));
        signer = new googleAuthLibrary.JWTAccess(key.client_email, key.private_key, key.private_key_id);
      }
      return signer.getRequestHeaders(undefined, undefined, SCOPE);
    } catch {
      throw new CloudError('auth', 'BadKeyFile', "auth.keyFile is not a service account's JSON key", {
        remedy: 'Make one with `gcloud iam service-accounts keys create`, or leave `auth` out for other credentials',
      });
    }
  };
}

function withDefaults(project: string): Authorize {
  const auth = new GoogleAuth({ scopes: SCOPE, projectId: project });
  return () =>
    auth.getRequestHeaders().catch((error: Error) => {
      throw new CloudError('auth', 'NoCredentials', `Application Default Credentials failed: ${error.message}`, {
        remedy: 'Run `gcloud auth application-default login`, or set auth.keyFile',
      });
    });
}

function withToken(token: string): Authorize {
  return async () => {
    if (/^[!-~]+$/.test(token)) return new Headers({ authorization: `Bearer ${token}` });
    throw new CloudError('auth', 'BadAccessToken', 'auth.accessToken is not one word of ASCII', {
      remedy: 'Give it the output of `gcloud auth print-access-token`',
    });
  };
}

export function authorizer({ provisioner, secrets }: ProviderContext<GcpSettings>): Authorize {
  const { auth, project } = provisioner.settings;
  if (auth && 'keyFile' in auth) return withKey(secrets.get(auth.keyFile).reveal());
  if (auth) return withToken(secrets.get(auth.accessToken).reveal());
  if (!provisioner.endpoint) return withDefaults(project);
  return async () => {
    throw new CloudError('auth', 'NoCredentials', 'Default credentials would call addresses besides `endpoint`', {
      remedy: 'Set auth.keyFile or auth.accessToken',
    });
  };
}
