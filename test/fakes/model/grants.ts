import { readFileSync } from 'node:fs';

/** The "Permissions" section of a cloud's page: its first block of code, and the cells of its table's rows. */
export function readPermissions(cloud: string) {
  const page = readFileSync(new URL(`../../../docs/clouds/${cloud}.md`, import.meta.url), 'utf8');
  const section = page.split(/^## /m).find((part) => part.startsWith('Permissions\n')) ?? '';
  const rows = section.split('\n').filter((line) => line.startsWith('|'));
  return {
    code: /```\w*\n([^`]*)```/.exec(section)?.[1] ?? '',
    rows: rows
      .slice(2)
      .map((row) => row.split('|').slice(1, -1))
      .map((cells) => cells.map((cell) => cell.trim())),
  };
}

export const quoted = (cell = '') => [...cell.matchAll(/`([^`]+)`/g)].map(([, text]) => text as string);

/** What an account has been granted: at first, all that its page lists. */
export class Grants {
  readonly denied = new Set<string>();
  #held: Set<string>;

  /** `extras` are by the first cell of their row. */
  constructor(
    private readonly base: string[],
    private readonly extras: Record<string, string[]>,
  ) {
    this.#held = new Set([...base, ...Object.values(extras).flat()]);
  }

  /** Keeps what every user needs, and the rows whose first cell holds one of these texts. */
  only(...rows: string[]) {
    const added = rows.flatMap((text) => {
      const found = Object.entries(this.extras).find(([label]) => label.includes(text));
      if (!found) throw new Error(`The page has no permissions for ${text}`);
      return found[1];
    });
    this.#held = new Set([...this.base, ...added]);
  }

  revoke(permission: string) {
    if (!this.#held.delete(permission)) throw new Error(`${permission} was not granted`);
  }

  /** The first of these that is not granted. */
  lacking(...needed: (string | false | undefined)[]) {
    const lacking = needed.find((permission) => permission && !this.#held.has(permission)) || undefined;
    if (lacking) this.denied.add(lacking);
    return lacking;
  }
}
