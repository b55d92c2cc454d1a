import { useEffect, useLayoutEffect, useState } from 'preact/hooks';

export type Params = Record<string, string | undefined>;

/** The view is in the fragment, as in `#/nodes?pool=cpu`, so that each one has a link. */
export interface Route {
  path: string;
  params: Params;
  /** The tokens of the pages before this one. They are kept in the browser's history, and not in the link. */
  trail: string[];
}

function readRoute(): Route {
  const [, path, query] = /^#?([^?]*)\??(.*)$/s.exec(location.hash) ?? [];
  const params = Object.fromEntries([...new URLSearchParams(query)].filter(([, value]) => value));
  return { path: path || '/', params, trail: Array.isArray(history.state) ? history.state : [] };
}

export function href(path: string, params: Params = {}): string {
  const given = Object.entries(params).filter((entry): entry is [string, string] => Boolean(entry[1]));
  return `#${path}${given.length ? `?${new URLSearchParams(given)}` : ''}`;
}

export function nodeHref(id: string): string {
  return href(`/nodes/${encodeURIComponent(id)}`);
}

/** The node that a path names, if it names one. */
export function nodeIdOf(path: string): string | undefined {
  const id = /^\/nodes\/([^/]+)$/.exec(path)?.[1];
  try {
    return id && decodeURIComponent(id);
  } catch {
    return id;
  }
}

/** Changes some of the view's parameters, and goes to its first page unless `pageToken` is one of them. */
export function setParams(changed: Params, { replace = false, trail = [] as string[] } = {}): void {
  const { path, params } = readRoute();
  history[replace ? 'replaceState' : 'pushState'](trail, '', href(path, { ...params, pageToken: '', ...changed }));
  dispatchEvent(new Event('popstate'));
}

export function useRoute(): Route {
  const [route, setRoute] = useState(readRoute);
  useLayoutEffect(() => {
    const update = (): void => setRoute(readRoute());
    addEventListener('popstate', update);
    return () => removeEventListener('popstate', update);
  }, []);
  return route;
}

export function useTitle(title: string): void {
  useEffect(() => {
    document.title = `${title} · Muster`;
  }, [title]);
}
