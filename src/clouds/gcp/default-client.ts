import { createRequire } from 'node:module';
import { GoogleAuth, type googleAuthLibrary } from 'google-gax';
import { proxyAgent } from '../../runtime/proxy.js';

export type SignedIn = InstanceType<typeof googleAuthLibrary.AuthClient>;

/** The metadata package asks through its own copy of Google's HTTP client, which would use a proxy even for that. */
function keepMetadataDirect(): void {
  const chain = ['google-gax', 'google-auth-library', 'gcp-metadata'];
  const load = chain.reduce((from, name) => createRequire(from.resolve(name)), createRequire(import.meta.url));
  (load('gaxios') as typeof googleAuthLibrary.gaxios).instance.defaults.noProxy = [/./];
}

/** Application Default Credentials, which sign in through the proxy by the same rules as every other call. */
export async function defaultClient(projectId: string, scopes: string): Promise<SignedIn> {
  const agent = proxyAgent();
  if (agent) keepMetadataDirect();
  const clientOptions = { transporterOptions: agent && { agent: () => agent } };
  const client = await new GoogleAuth({ scopes, projectId, clientOptions }).getClient();
  // A federated account's token exchange ignores those options.
  const { stsCredential } = client as { stsCredential?: object };
  if (stsCredential) Object.assign(stsCredential, { transporter: client.transporter });
  return client;
}
