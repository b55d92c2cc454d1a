import * as yaml from 'yaml';
import type { ConfigPath } from './faults.js';

export function isMergeKey(key: unknown): boolean {
  return yaml.isScalar(key) && key.source === '<<' && key.type === 'PLAIN';
}

export function keyOf({ key }: yaml.Pair): string {
  return yaml.isScalar(key) ? (key.source ?? String(key.value)) : '';
}

/** The pair or item under `key`, through aliases and merge keys. */
function childOf(document: yaml.Document, parent: unknown, key: string | number): unknown {
  const node = yaml.isAlias(parent) ? parent.resolve(document) : parent;
  if (yaml.isSeq(node)) return node.items[Number(key)];
  if (!yaml.isMap(node)) return undefined;
  const merged = node.items
    .filter((pair) => isMergeKey(pair.key))
    .flatMap(({ value }) => (yaml.isSeq(value) ? value.items : [value]));
  return (
    node.items.find((pair) => keyOf(pair) === key) ?? merged.map((map) => childOf(document, map, key)).find(Boolean)
  );
}

/** Where the path is written or, if it is not, its nearest parent. */
export function offsetOf(document: yaml.Document, path: ConfigPath): number | undefined {
  let node: unknown = document.contents;
  let offset: number | undefined;
  for (const key of path) {
    const child = childOf(document, node, key);
    const start = yaml.isPair(child) ? child.key : child;
    if (!yaml.isNode(start)) break;
    offset = start.range?.[0];
    node = yaml.isPair(child) ? child.value : child;
  }
  return offset;
}
