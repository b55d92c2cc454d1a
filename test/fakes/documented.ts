import { readFileSync } from 'node:fs';

/** The "Permissions" section of a cloud's page: its JSON, and what each row of its table has in backticks. */
export function documentedGrants<Document>(cloud: string) {
  const page = readFileSync(new URL(`../../docs/clouds/${cloud}.md`, import.meta.url), 'utf8');
  const section = page.split(/^## /m).find((part) => part.startsWith('Permissions')) ?? '';
  const document: Document = JSON.parse(/```json\n(.*?)```/s.exec(section)?.[1] ?? '');
  const rows = new Map<string, string[]>();
  for (const [, label = '', cell = ''] of section.matchAll(/^\| (.+?) \| (.+) \|$/gm)) {
    rows.set(
      label,
      [...cell.matchAll(/`([^`]+)`/g)].map(([, name = '']) => name),
    );
  }
  return { document, rows };
}
