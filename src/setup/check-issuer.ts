import type { Check } from '../clouds/provider.js';
import type { Oidc } from '../config/types.js';
import { messageOf } from '../model/errors.js';
import { systemClock } from '../runtime/clock.js';

/** Reads the issuer's description and keys. Only a sign-in can show whether it knows the client. */
export async function checkIssuer({ issuer, clientId }: Oidc): Promise<Check> {
  const name = 'auth.oidc.issuer';
  const { Issuer } = await import('../access/issuer.js');
  try {
    const keys = await new Issuer({ issuer, clientId }, systemClock).check();
    return { name, ok: true, detail: `${issuer} answers, with ${keys} key${keys === 1 ? '' : 's'}` };
  } catch (error) {
    const description = `${issuer.replace(/\/$/, '')}/.well-known/openid-configuration`;
    const remedy = `Check that this machine can read ${description}, and that its "issuer" is this URL exactly`;
    return { name, ok: false, detail: messageOf(error), remedy };
  }
}
