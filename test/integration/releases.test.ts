import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, describe, expect, it } from 'vitest';
import { BREAKS } from '../support/release/breaks.js';
import { readSurface, type Surface } from '../support/release/surface.js';
import type { Document } from '../support/world.js';

type Part = keyof Surface;

const ROOT = join(import.meta.dirname, '../..');
const RELEASES = join(ROOT, 'test/fixtures/releases');
const released = (version: string, part: Part) =>
  JSON.parse(readFileSync(join(RELEASES, version, `${part}.json`), 'utf8'));

describe('this version', () => {
  let surface: Surface;
  beforeAll(async () => {
    surface = await readSurface(ROOT);
  });

  const cases = readdirSync(RELEASES).flatMap((version) => Object.keys(BREAKS).map((part) => [part as Part, version]));
  it.each(cases as [Part, string][])('keeps the %s of %s', (part, version) => {
    expect(BREAKS[part](released(version, part), surface[part] as never)).toEqual([]);
  });
});

describe('the comparison', () => {
  function breaksAfter(part: Part, edit: (copy: Document) => unknown) {
    const copy = released('0.1.0', part);
    edit(copy);
    return BREAKS[part](released('0.1.0', part), copy as never);
  }

  const scale = (api: Document) => api.paths['/v1/pools/{pool}/scale'].post;
  const body = (api: Document) => scale(api).requestBody.content['application/json'].schema;
  const query = (api: Document) => api.paths['/v1/nodes'].get.parameters;
  const node = (api: Document) => api.components.schemas.Node;
  const pool = (config: Document) => config.properties.pools.additionalProperties;
  const key = (config: Document, name: string) => pool(config).properties[name];
  const type = (config: Document) => key(config, 'machines').items.properties.type;
  const aws = (config: Document) =>
    config.properties.provisioners.additionalProperties.oneOf.find(
      (cloud: Document) => cloud.properties.cloud.const === 'aws',
    );
  const flags = (commands: Document) => commands['muster scale'].flags;
  const TEXT = { type: 'string' };

  it.each<[string, Part, (copy: Document) => unknown, RegExp]>([
    ['a removed route', 'openapi', (api) => delete api.paths['/v1/cost'], /^\/v1\/cost: it is gone/],
    ['a removed method', 'openapi', (api) => delete api.paths['/v1/nodes/{id}'].delete, /delete: it is gone/],
    ['a removed input', 'openapi', (api) => delete body(api).properties.ttl, /\.ttl: it is gone/],
    ['a removed parameter', 'openapi', (api) => query(api).shift(), /query pool: it is gone/],
    ['a removed output', 'openapi', (api) => delete node(api).properties.zone, /\.zone: it is gone/],
    ['an output that may be absent', 'openapi', (api) => node(api).required.shift(), /id may be absent/],
    ['a changed input type', 'openapi', (api) => (body(api).properties.count = TEXT), /count: it is no longer integer/],
    ['a changed output type', 'openapi', (api) => (node(api).properties.busy = TEXT), /busy: it is no longer boolean/],
    [
      'an output of a second type',
      'openapi',
      (api) => (node(api).properties.zone.type = ['string', 'null']),
      /may now be null/,
    ],
    ['a changed status', 'openapi', (api) => delete scale(api).responses[202], /202: it is gone/],
    ['a new required input', 'openapi', (api) => body(api).required.push('team'), /team is now required/],
    [
      'a new required parameter',
      'openapi',
      (api) => query(api).push({ name: 'team', in: 'query', required: true }),
      /team: it is now required/,
    ],
    ['a narrowed input enum', 'openapi', (api) => query(api)[1].schema.enum.pop(), /the value all is gone/],
    ['a narrowed output enum', 'openapi', (api) => node(api).properties.market.enum.pop(), /the value spot is gone/],
    ['a lowered limit', 'openapi', (api) => (body(api).properties.count.maximum = 9999), /maximum fell to 9999/],
    ['a stronger role', 'openapi', (api) => (scale(api).description = 'Needs the role admin.'), /stronger role/],
    ['a removed key', 'config', (config) => delete pool(config).properties.minIdle, /minIdle: it is gone/],
    ['a removed key of one cloud', 'config', (config) => delete aws(config).properties.region, /region: it is gone/],
    ['a new required key', 'config', (config) => pool(config).required.push('os'), /os is now required/],
    ['a narrowed choice', 'config', (config) => key(config, 'os').enum.pop(), /the value windows is gone/],
    ['a raised minimum', 'config', (config) => (key(config, 'maxNodes').minimum = 1), /minimum rose to 1/],
    ['a new limit', 'config', (config) => (key(config, 'machines').maxItems = 9), /maxItems fell to 9/],
    ['a narrowed pattern', 'config', (config) => (type(config).pattern = '^\\w+$'), /pattern now refuses/],
    ['a changed default', 'config', (config) => (key(config, 'onDrift').default = 'replace'), /default changed/],
    ['an unknown constraint', 'config', (config) => (key(config, 'machines').uniqueItems = true), /uniqueItems/],
    ['a removed RPC', 'proto', (proto) => delete proto['muster.v1.Provisioner/Pause'], /Pause: it is gone/],
    ['a changed field number', 'proto', (proto) => (proto['Node.name'] = 'STRING = 9'), /= 2 became STRING = 9/],
    ['a changed field type', 'proto', (proto) => (proto['Node.name'] = 'BYTES = 2'), /STRING = 2 became BYTES/],
    ['a removed command', 'commands', (all) => delete all['muster nodes drain'], /drain: it is gone/],
    ['a removed flag', 'commands', (all) => delete flags(all)['--gang'], /--gang: it is gone/],
    ['a flag that needs a value', 'commands', (all) => (flags(all)['--wait'].value = 'required'), /value is now/],
    ['a new required flag', 'commands', (all) => (flags(all)['--team'] = { mandatory: true }), /now required/],
    [
      'a new required argument',
      'commands',
      (all) => all['muster pause'].arguments.push({ required: true }),
      /more arguments/,
    ],
    ["a flag's narrowed choices", 'commands', (all) => flags(all)['-o'].choices.pop(), /the value yaml is gone/],
    ['a removed type', 'exports', (names) => names.splice(names.indexOf('type NodeView'), 1), /NodeView: it is gone/],
    ['a removed metric', 'metrics', (all) => delete all.muster_nodes, /muster_nodes: it is gone/],
    ['a removed label', 'metrics', (all) => all.muster_nodes.labels.pop(), /the label state is gone/],
    ["a metric's changed type", 'metrics', (all) => (all.muster_nodes.type = 'counter'), /now a counter/],
  ])('catches %s', (_, part, edit, message) => {
    expect(breaksAfter(part, edit)).toContainEqual(expect.stringMatching(message));
  });

  it.each<[string, Part, (copy: Document) => unknown]>([
    ['a new route', 'openapi', (api) => (api.paths['/v1/new'] = api.paths['/v1/cost'])],
    ['a new optional input', 'openapi', (api) => (body(api).properties.team = TEXT)],
    ['a new output', 'openapi', (api) => node(api).required.push('team')],
    ['a new state', 'openapi', (api) => node(api).properties.state.enum.push('stopped')],
    ['a raised limit', 'openapi', (api) => (body(api).properties.count.maximum = 20_000)],
    ['a key that is no longer required', 'config', (config) => pool(config).required.pop()],
    [
      'a second form of a key',
      'config',
      (config) => (pool(config).properties.os = { anyOf: [{ type: 'object' }, key(config, 'os')] }),
    ],
    ['a widened pattern', 'config', (config) => (type(config).pattern = '^[\\w.:+*-]+$')],
    ['a new field', 'proto', (proto) => (proto['Node.team'] = 'STRING = 99')],
    ['a new flag', 'commands', (all) => (flags(all)['--team'] = { value: 'required', mandatory: false })],
    ['a new export', 'exports', (names) => names.push('type Team')],
    ['a new label', 'metrics', (all) => all.muster_nodes.labels.push('team')],
  ])('lets %s pass', (_, part, edit) => {
    expect(breaksAfter(part, edit)).toEqual([]);
  });
});
