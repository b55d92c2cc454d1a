import type { ComponentChildren, JSX } from 'preact';
import { useId } from 'preact/hooks';
import { useTitle } from '../route.js';

export function Heading({ title, children }: { title: string; children?: ComponentChildren }): JSX.Element {
  useTitle(title);
  return (
    <div class="row">
      <h1>{title}</h1>
      {children}
    </div>
  );
}

interface CardProps {
  title: string;
  /** Goes beside the title. */
  aside?: ComponentChildren;
  children: ComponentChildren;
}

export function Card({ title, aside, children }: CardProps): JSX.Element {
  const id = useId();
  return (
    <section class="card stack" aria-labelledby={id}>
      <div class="row">
        <h2 id={id}>{title}</h2>
        {aside}
      </div>
      {children}
    </section>
  );
}

/** Labels and their values, without the empty ones. */
export function Facts({ facts }: { facts: [string, ComponentChildren][] }): JSX.Element {
  return (
    <dl class="facts">
      {facts
        .filter(([, value]) => value !== undefined && value !== false)
        .map(([label, value]) => (
          <div key={label}>
            <dt>{label}</dt>
            <dd>{value}</dd>
          </div>
        ))}
    </dl>
  );
}
