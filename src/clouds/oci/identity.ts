import { type AuthenticationDetailsProvider, DefaultRequestSigner } from 'oci-common';

/** What signs a request. It never changes, so a key is never paired with another key's token. */
export interface Identity {
  keyId: string;
  privateKey: string;
  passphrase?: string | null;
  /** Of a user on whose behalf an instance acts, as in Cloud Shell. */
  delegationToken?: string;
}

export function signerOf({ keyId, privateKey, passphrase = null, delegationToken }: Identity): DefaultRequestSigner {
  const provider = {
    getKeyId: async () => keyId,
    // The console ends the keys that it makes with a line that no PEM parser expects.
    getPrivateKey: () => privateKey.replace(/\s+OCI_API_KEY\s*$/, ''),
    getPassphrase: () => passphrase,
    // The SDK sends the token only for a provider that has a type.
    getAuthType: () => delegationToken && 'delegation',
    getDelegationToken: () => delegationToken,
  };
  return new DefaultRequestSigner(provider as AuthenticationDetailsProvider);
}
