import * as yaml from 'yaml';
import { markAmbiguous, settleAmbiguous } from './ambiguous.js';
import { toLf } from './encoding.js';
import { ConfigError, type ConfigPath, type ConfigSource, type Fault, formatKey } from './faults.js';
import { isIgnoredKey, isMapping, split } from './values.js';
import { isMergeKey, keyOf, offsetOf } from './yaml-places.js';

type Flaw = [message: string, remedy: string];

const QUOTE = 'Put the value in quotes';
const INDENT = 'Line it up with the keys beside it, and close any open bracket or quote above it';

/** The parser's own messages can quote the source, which may hold a secret. */
const SYNTAX: Partial<Record<yaml.ErrorCode, Flaw>> = {
  TAB_AS_INDENT: ['is indented with a tab', 'Indent with spaces'],
  BAD_INDENT: ['is wrongly indented', INDENT],
  BAD_DQ_ESCAPE: ['has a backslash that means nothing in double quotes', 'Use single quotes, or double the backslash'],
  BAD_SCALAR_START: ['has a value that starts with a reserved character', QUOTE],
  BLOCK_AS_IMPLICIT_KEY: ['has a second ": ", or the next line is indented too far', `${QUOTE}, or mend the indent`],
  MULTILINE_IMPLICIT_KEY: ['is not a "key: value" line', 'Put a colon and a space after the key, and check the indent'],
  MISSING_CHAR: ['lacks a quote, bracket, comma, colon or "-"', `Add it. ${INDENT}`],
  NON_STRING_KEY: ['has a key that is not plain text', `${QUOTE} if it starts with "{{"`],
  TAG_RESOLVE_FAILED: ['has a "!" tag, which Muster does not read', `${QUOTE}; a secret is { env: NAME }`],
};

/** What comes along when a file is copied from a page. These explain a failure better than the parser can. */
const PASTED: [RegExp, Flaw][] = [
  [/^```/, ['is a Markdown fence', 'Remove the lines that start with ```']],
  [/^ *\u00A0/, ['is indented with a no-break space', 'Indent with ordinary spaces']],
  [/^[ -]*[\w-]+:\u00A0/, ['has a no-break space after the colon', 'Type an ordinary space there']],
];

function findPasted(lines: string[]): Fault[] {
  return PASTED.flatMap(([pattern, [message, remedy]]) => {
    const line = lines.findIndex((text) => pattern.test(text)) + 1;
    return line ? [{ path: [], line, message, remedy }] : [];
  });
}

function inspect(document: yaml.Document, lineAt: (offset: number) => number): Fault[] {
  const faults: Fault[] = [];
  const lineOf = (node: unknown): number => lineAt((yaml.isNode(node) && node.range?.[0]) || 0);
  const report = (line: number, [message, remedy]: Flaw): void => {
    faults.push({ path: [], line, message, remedy });
  };
  const errors = [...document.errors, ...document.warnings.filter(({ code }) => code === 'TAG_RESOLVE_FAILED')];
  // After the first error the parser is guessing, so only tabs and tags are sure to be faults of their own.
  const tabs = errors.filter(({ code }) => code === 'TAB_AS_INDENT');
  const first = errors.sort((a, b) => a.pos[0] - b.pos[0]).slice(0, 1);
  for (const { code, pos } of tabs.length ? tabs : first) {
    report(lineAt(pos[0]), SYNTAX[code] ?? ['is not valid YAML', `${INDENT}. Quote values that hold ": " or "#"`]);
  }
  if (errors.length) return faults;
  yaml.visit(document, {
    Scalar: (role, node) => (role === 'key' ? undefined : markAmbiguous(node)),
    Alias(_, node, ancestors) {
      const target = node.resolve(document);
      if (!target)
        report(lineOf(node), ['has an alias with no anchor above it', `Add the anchor. ${QUOTE} if it is text`]);
      else if (ancestors.includes(target)) report(lineOf(node), ['has an alias inside its own anchor', 'Move it out']);
    },
    Map(_, node) {
      const seen = new Map<string, number>();
      for (const pair of node.items.filter(({ key }) => !isMergeKey(key))) {
        const earlier = seen.get(keyOf(pair));
        const message = `repeats the key ${formatKey(keyOf(pair))} of line ${earlier}`;
        if (earlier) report(lineOf(pair.key), [message, 'Keep one of them, or merge the two']);
        else seen.set(keyOf(pair), lineOf(pair.key));
        if (keyOf(pair).includes('\u00A0')) report(lineOf(pair.key), ['has a no-break space in a key', 'Retype it']);
        if (yaml.isScalar(pair.key)) pair.key.value = keyOf(pair);
      }
    },
  });
  return faults;
}

/** Reads a configuration's text as plain data, and remembers where each key was written. */
export function readYaml(written: string, file?: string): Required<Pick<ConfigSource, 'document' | 'lineOf'>> {
  const refusal = (message: string, remedy: string, line?: number): ConfigError =>
    new ConfigError([{ path: [], message, remedy, line }], { file });
  const text = toLf(written);
  const lines = text.split('\n');
  // A comment in an old code page does no harm.
  const garbled = lines.findIndex((line) => /[\0\uFFFD]/.test(line.split(/(?:^|\s)#/, 1).join()));
  if (garbled >= 0)
    throw refusal('is not UTF-8, or UTF-16 with a byte-order mark', 'Save the file as UTF-8', garbled + 1);

  const lineCounter = new yaml.LineCounter();
  const lineAt = (offset: number): number => lineCounter.linePos(offset).line;
  const options = { lineCounter, merge: true, uniqueKeys: false, prettyErrors: false, logLevel: 'silent' } as const;
  const [document, second] = yaml
    .parseAllDocuments(text, { ...options, schema: 'core', resolveKnownTags: false })
    .filter(({ contents, errors }) => errors.length > 0 || !(yaml.isScalar(contents) && contents.value === null));
  if (!document) throw refusal('the file is empty', 'Write a starting file with "muster init"');
  if (second) throw refusal('starts a second document', 'Remove the "---" line', lineAt(second.range[0]));
  const faults = inspect(document, lineAt);
  const pasted = faults.length ? findPasted(lines) : [];
  if (faults.length) throw new ConfigError(pasted.length ? pasted : faults, { file });

  let data: unknown;
  try {
    data = settleAmbiguous(document.toJS({ maxAliasCount: 10_000 }));
  } catch {
    throw refusal("the file's aliases can't be expanded", 'Give "<<" only mappings, and nest aliases less deeply');
  }
  if (!isMapping(data)) throw refusal('the file is not a mapping', 'Write "key: value" lines, such as "pools:"', 1);
  return {
    document: split(data, Object.keys(data).filter(isIgnoredKey))[1],
    lineOf(path: ConfigPath): number | undefined {
      const offset = offsetOf(document, path);
      return offset === undefined ? undefined : lineAt(offset);
    },
  };
}
