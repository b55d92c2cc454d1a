import type { JSX } from 'preact';
import { useEffect, useErrorBoundary, useState } from 'preact/hooks';
import { messageOf } from '../model/errors.js';
import { useRoute } from './route.js';
import { browserTransport, callsOver, isSignedOut, redeemCode } from './service/http.js';
import type { Identity } from './service/session.js';
import { Shell } from './shell.js';
import { SignIn } from './sign-in.js';

const TOKEN_KEY = 'muster-token';
const CODE_PREFIX = 'code=';

type State = { token: string; identity: Identity } | { error?: string } | 'checking';

/** The tab's own storage. A browser that blocks it still works, until a reload. */
function storage(): Storage | undefined {
  try {
    return sessionStorage;
  } catch {
    return undefined;
  }
}

export function App(): JSX.Element | null {
  const route = useRoute();
  const [state, setState] = useState<State>('checking');
  const [crash] = useErrorBoundary();
  const code = route.path.startsWith(CODE_PREFIX) ? route.path.slice(CODE_PREFIX.length) : undefined;

  function signOut(error?: string): void {
    storage()?.removeItem(TOKEN_KEY);
    setState({ error });
  }

  async function signIn(token: string): Promise<void> {
    try {
      const identity = await callsOver(browserTransport(token))('whoAmI', {});
      storage()?.setItem(TOKEN_KEY, token);
      setState({ token, identity });
    } catch (error) {
      if (isSignedOut(error)) signOut('Muster does not know this token.');
      else setState({ error: messageOf(error) });
    }
  }

  function resume(error?: string): void {
    const kept = storage()?.getItem(TOKEN_KEY);
    if (kept) void signIn(kept);
    else setState({ error });
  }

  useEffect(() => {
    if (code === undefined) resume();
  }, []);

  useEffect(() => {
    if (code === undefined) return;
    location.replace('#/');
    redeemCode(code).then(signIn, (error) => resume(messageOf(error)));
  }, [code]);

  if (crash) return <p role="alert">The dashboard failed: {messageOf(crash)}. Reload the page.</p>;
  if (state === 'checking' || code !== undefined) return null;
  if ('token' in state) return <Shell key={state.token} {...state} route={route} onSignOut={signOut} />;
  return <SignIn error={state.error} onToken={signIn} />;
}
