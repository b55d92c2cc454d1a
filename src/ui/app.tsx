import type { JSX } from 'preact';
import { useEffect, useErrorBoundary, useState } from 'preact/hooks';
import { messageOf } from '../model/errors.js';
import { useRoute } from './route.js';
import { browserTransport, callsOver, isForbidden, isSignedOut, redeemCode } from './service/http.js';
import { goToIssuer, hasLapsed, isBackFromIssuer, returnFromIssuer } from './service/issuer.js';
import type { Identity } from './service/session.js';
import { storage } from './service/storage.js';
import { Shell } from './shell.js';
import { SignIn } from './sign-in.js';

const TOKEN_KEY = 'muster-token';
const CODE_PREFIX = 'code=';

type State = { token: string; identity: Identity } | { error?: string } | 'checking';

export function App(): JSX.Element | null {
  const route = useRoute();
  const [state, setState] = useState<State>('checking');
  const [crash] = useErrorBoundary();
  const code = route.path.startsWith(CODE_PREFIX) ? route.path.slice(CODE_PREFIX.length) : undefined;

  function signOut(error?: string): void {
    storage()?.removeItem(TOKEN_KEY);
    setState({ error });
  }

  function signInAtIssuer(): void {
    goToIssuer().catch((error) => signOut(messageOf(error)));
  }

  /** An issuer's tokens are short-lived. While it still knows the person, it sends them straight back with a new one. */
  function refused(error: unknown, message: string): void {
    storage()?.removeItem(TOKEN_KEY);
    if (hasLapsed(error)) signInAtIssuer();
    else signOut(isForbidden(error) ? messageOf(error) : message);
  }

  async function signIn(token: string): Promise<void> {
    try {
      const identity = await callsOver(browserTransport(token))('whoAmI', {});
      storage()?.setItem(TOKEN_KEY, token);
      setState({ token, identity });
    } catch (error) {
      if (isSignedOut(error)) refused(error, 'Muster does not know this token.');
      else setState({ error: messageOf(error) });
    }
  }

  function resume(error?: string): void {
    const kept = storage()?.getItem(TOKEN_KEY);
    if (kept) void signIn(kept);
    else setState({ error });
  }

  useEffect(() => {
    if (isBackFromIssuer()) returnFromIssuer().then(signIn, (error) => resume(messageOf(error)));
    else if (code === undefined) resume();
  }, []);

  useEffect(() => {
    if (code === undefined) return;
    location.replace('#/');
    redeemCode(code).then(signIn, (error) => resume(messageOf(error)));
  }, [code]);

  if (crash) return <p role="alert">The dashboard failed: {messageOf(crash)}. Reload the page.</p>;
  if (state === 'checking' || code !== undefined) return null;
  if ('token' in state) {
    const onRefused = (error: unknown): void => refused(error, 'Muster no longer accepts this token.');
    return <Shell key={state.token} {...state} route={route} onSignOut={signOut} onRefused={onRefused} />;
  }
  return <SignIn error={state.error} onToken={signIn} onIssuer={signInAtIssuer} />;
}
