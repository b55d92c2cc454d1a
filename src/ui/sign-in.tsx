import type { JSX } from 'preact';
import { useEffect, useLayoutEffect, useRef, useState } from 'preact/hooks';
import { Failure } from './parts/status.js';
import { useTitle } from './route.js';
import { issuerHost } from './service/issuer.js';

interface Props {
  error?: string;
  onToken(token: string): Promise<void>;
  onIssuer(): void;
}

export function SignIn({ error, onToken, onIssuer }: Props): JSX.Element {
  const [issuer, setIssuer] = useState<string>();
  useEffect(() => void issuerHost().then(setIssuer, () => {}), []);
  const field = useRef<HTMLInputElement>(null);
  const [malformed, setMalformed] = useState(false);
  useTitle('Sign in');
  useLayoutEffect(() => field.current?.focus(), []);

  function submit(event: Event): void {
    event.preventDefault();
    const token = field.current?.value.trim() ?? '';
    const fitsHeader = /^[!-~]+$/.test(token);
    setMalformed(!fitsHeader);
    if (fitsHeader) void onToken(token);
  }

  return (
    <main class="sign-in">
      <form class="card stack" onSubmit={submit}>
        <h1 class="brand">Sign in to Muster</h1>
        {issuer && (
          <button type="button" class="primary" onClick={onIssuer}>
            Continue with {issuer}
          </button>
        )}
        <label>
          Token
          <input ref={field} type="password" autocomplete="current-password" required aria-describedby="token-help" />
        </label>
        <Failure text={malformed ? 'A token is one word of ASCII letters, digits and punctuation.' : error} />
        <button type="submit" class={issuer ? undefined : 'primary'}>
          Sign in
        </button>
        <p id="token-help" class="muted">
          Use a token from an admin, or one of the configuration's <code>auth.tokens</code>. If it has none, the admin
          token is in <code>.muster/admin-token</code>. The token stays in this tab.
        </p>
      </form>
    </main>
  );
}
