import type { Document } from '../world.js';
import { type Direction, schemaBreaks } from './schemas.js';
import type { CommandFacts, Surface } from './surface.js';

/** Compares each entry of `before` with its namesake. What only `after` has is an addition, and passes. */
function eachOf<T>(
  before: Record<string, T> = {},
  after: Record<string, T> = {},
  prefix: string,
  compare: (old: T, now: T, path: string) => (string | false | undefined)[],
): string[] {
  return Object.entries(before).flatMap(([name, old]) => {
    const path = `${prefix} ${name}`.trim();
    return name in after
      ? compare(old, after[name], path).filter((text) => typeof text === 'string')
      : `${path}: it is gone`;
  });
}

const missing = (before: string[] = [], after: string[] = []) => before.filter((item) => !after.includes(item));

function withoutReferences(openapi: Document): Document {
  const resolve = (value: unknown): unknown =>
    JSON.parse(JSON.stringify(value), (_key, item) =>
      item?.$ref ? resolve(openapi.components.schemas[item.$ref.split('/').at(-1)]) : item,
    );
  return resolve(openapi) as Document;
}

function contentBreaks(before: Document | undefined, after: Document | undefined, direction: Direction, path: string) {
  return eachOf<Document>(before?.content, after?.content, path, (old, now, where) =>
    schemaBreaks(old.schema, now.schema, direction, where),
  );
}

function operationBreaks(before: Document, after: Document, path: string) {
  const parametersOf = ({ parameters = [] }: Document): Record<string, Document> =>
    Object.fromEntries(parameters.map((each: Document) => [`${each.in} ${each.name}`, each]));
  const [olds, news] = [parametersOf(before), parametersOf(after)];
  const roleOf = ({ description = '' }: Document) =>
    ['viewer', 'scheduler', 'admin'].indexOf(/Needs the role (\w+)/.exec(description)?.[1] ?? '');
  return [
    before.operationId !== after.operationId && `${path}: its operationId changed`,
    roleOf(after) > roleOf(before) && `${path}: it needs a stronger role`,
    before.security && !after.security && `${path}: it now needs a token`,
    ...eachOf(olds, news, path, (old, now, where) => schemaBreaks(old.schema, now.schema, 'input', where)),
    ...Object.keys(news).map(
      (name) => news[name].required && !olds[name]?.required && `${path} ${name}: it is now required`,
    ),
    after.requestBody?.required && !before.requestBody?.required && `${path}: a body is now required`,
    ...contentBreaks(before.requestBody, after.requestBody, 'input', path),
    ...eachOf<Document>(before.responses, after.responses, path, (old, now, where) =>
      contentBreaks(old, now, 'output', where),
    ),
  ];
}

function commandBreaks(before: CommandFacts, after: CommandFacts, path: string) {
  const required = ({ arguments: all }: CommandFacts) => all.filter((each) => each.required).length;
  const most = ({ arguments: all }: CommandFacts) => (all.at(-1)?.variadic ? Infinity : all.length);
  return [
    required(after) > required(before) && `${path}: it needs more arguments`,
    most(after) < most(before) && `${path}: it takes fewer arguments`,
    ...Object.entries(after.flags).map(
      ([flag, { mandatory }]) => mandatory && !before.flags[flag]?.mandatory && `${path} ${flag}: it is now required`,
    ),
    ...eachOf(before.flags, after.flags, path, (old, now, where) => [
      old.value !== now.value && now.value !== 'optional' && `${where}: its value is now ${now.value}`,
      old.default !== undefined && String(old.default) !== String(now.default) && `${where}: its default changed`,
      now.choices && !old.choices && `${where}: it now takes only some values`,
      ...missing(old.choices, now.choices ?? old.choices).map((choice) => `${where}: the value ${choice} is gone`),
    ]),
  ];
}

/** For each part of a surface, every way in which `after` would break a user of `before`. */
export const BREAKS: { [Part in keyof Surface]: (before: Surface[Part], after: Surface[Part]) => string[] } = {
  openapi: (before, after) => [
    // A generated client has a type for each of these names.
    ...eachOf(before.components.schemas, after.components.schemas, 'schema', () => []),
    ...eachOf<Document>(withoutReferences(before).paths, withoutReferences(after).paths, '', (old, now, path) =>
      eachOf(old, now, path, operationBreaks),
    ),
  ],
  config: (before, after) => schemaBreaks(before, after, 'input', 'config'),
  proto: (before, after) =>
    eachOf(before, after, '', (old, now, path) => [old !== now && `${path}: ${old} became ${now}`]),
  commands: (before, after) => eachOf(before, after, '', commandBreaks),
  exports: (before, after) => missing(before, after).map((name) => `${name}: it is gone`),
  metrics: (before, after) =>
    eachOf(before, after, '', (old, now, path) => [
      old.type !== now.type && `${path}: it is now a ${now.type}`,
      ...missing(old.labels, now.labels).map((label) => `${path}: the label ${label} is gone`),
    ]),
};
