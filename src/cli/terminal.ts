/** Control characters, and the marks that reorder text or break lines. */
const UNSAFE = /[\p{Cc}\p{Bidi_Control}\u2028\u2029]/gu;

function escaped(character: string): string {
  return `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`;
}

/** Text that can't move the cursor, change colours or start a line of its own. */
export function safeLine(text: string): string {
  return text.replace(UNSAFE, (character) => (character === '\n' ? '\\n' : escaped(character)));
}

/** The same, for text that may have several lines. In JSON, the escapes stand for what they replace. */
export function safeText(text: string): string {
  return text.replace(UNSAFE, (character) =>
    character === '\n' || character === '\t' ? character : escaped(character),
  );
}

/** A program's output without its colours, and with its carriage returns as line ends. */
export function plainOutput(text: string): string {
  // biome-ignore lint/suspicious/noControlCharactersInRegex: an escape sequence starts with one
  const uncoloured = text.replace(/\u001b\[[0-?]*[ -/]*[@-~]/g, '');
  return uncoloured.replace(/\r+\n?/g, '\n').trimEnd();
}

export async function toYaml(data: unknown): Promise<string> {
  const { Document, visit } = await import('yaml');
  const document = new Document(data, { aliasDuplicateObjects: false, compat: 'yaml-1.1' });
  // Only between double quotes does an escape stand for its character.
  visit(document, {
    Scalar(_, node) {
      if (typeof node.value === 'string' && safeText(node.value) !== node.value) node.type = 'QUOTE_DOUBLE';
    },
  });
  return document.toString({ lineWidth: 0 }).trimEnd();
}
