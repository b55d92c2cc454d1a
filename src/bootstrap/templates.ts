import { readdirSync, readFileSync } from 'node:fs';
import { join, relative, sep } from 'node:path';
import { fileURLToPath } from 'node:url';

export const TEMPLATE_DIR = fileURLToPath(new URL('../../templates', import.meta.url));

/** User data is small, so comments, blank lines and indentation stay behind. No template may depend on them. */
function compact(source: string): string {
  return source
    .split('\n')
    .map((line) => line.trim())
    .filter((line) => line && !line.startsWith('#'))
    .join('\n');
}

function readTemplates(folder: string): [string, string][] {
  return readdirSync(folder, { withFileTypes: true }).flatMap((entry): [string, string][] => {
    const path = join(folder, entry.name);
    if (entry.isDirectory()) return readTemplates(path);
    return [[relative(TEMPLATE_DIR, path).replaceAll(sep, '/'), compact(readFileSync(path, 'utf8'))]];
  });
}

/** Read once: an upgrade on disk can't change what a running service renders. */
const TEMPLATES: ReadonlyMap<string, string> = new Map(readTemplates(TEMPLATE_DIR));

export function optionalTemplate(path: string): string | undefined {
  return TEMPLATES.get(path);
}

export function template(path: string): string {
  const text = optionalTemplate(path);
  if (text === undefined) throw new Error(`This installation lacks templates/${path}`);
  return text;
}

/** The text of all templates below a folder. */
export function templatesIn(folder: string): string {
  const paths = [...TEMPLATES.keys()].filter((path) => path.startsWith(`${folder}/`));
  return paths.sort().map(template).join('\n');
}
