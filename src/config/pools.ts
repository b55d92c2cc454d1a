import type { z } from 'zod';
import type { ConfigExtension } from './extension.js';
import type { ConfigPath } from './faults.js';
import { anyMapping } from './fields.js';
import { type Provisioners, readMachines } from './machines.js';
import type { Reader } from './reader.js';
import { bootstrapSchema, resolveBootstrap, type WrittenBootstrap } from './schema/bootstrap.js';
import { poolSchema } from './schema/pool.js';
import type { Bootstrap, Machine, Pool } from './types.js';
import { type Mapping, split } from './values.js';

export interface PoolContext {
  provisioners: Provisioners;
  bootstrap: WrittenBootstrap;
  extensions: readonly ConfigExtension[];
}

export function takesUserData(machine: Machine): boolean {
  return Object.keys(machine.provisioner.cloud.userData).length > 0;
}

/** The keys that integrations add at one level, and the parsed value of those that are written. */
export function readExtensions(
  reader: Reader,
  extensions: readonly ConfigExtension[],
  level: 'schema' | 'poolSchema',
  mapping: Mapping,
  path: ConfigPath,
): { keys: string[]; values: Map<string, unknown> } {
  const keys: string[] = [];
  const values = new Map<string, unknown>();
  for (const { key, [level]: schema } of extensions) {
    if (!schema) continue;
    keys.push(key);
    const value = mapping[key] === undefined ? undefined : reader.read(schema, mapping[key], [...path, key]);
    if (value !== undefined) values.set(key, value);
  }
  return { keys, values };
}

function defaultRegisterOn(bootstrap: Bootstrap, machines: Machine[]): Pool['registerOn'] {
  if (machines.length > 0 && !machines.some(takesUserData)) return 'running';
  return bootstrap.mode === 'join' ? 'bootstrap' : 'scheduler';
}

export function readPool(reader: Reader, name: string, value: unknown, context: PoolContext): Pool | undefined {
  const path = ['pools', name];
  const mapping = reader.read(anyMapping, value, path);
  if (!mapping) return undefined;
  const integrations = readExtensions(reader, context.extensions, 'poolSchema', mapping, path);
  const siblings = ['bootstrap', ...integrations.keys];
  const keys = reader.readKeys(poolSchema, split(mapping, siblings)[1], path, siblings);
  // All but the two required keys have a default to fall back on.
  const { sharedFs, mounts, ...own } = { maxNodes: Infinity, machines: [], ...keys } as z.output<typeof poolSchema>;
  const ownBootstrap = reader.readKeys(bootstrapSchema, mapping.bootstrap ?? {}, [...path, 'bootstrap']);
  const bootstrap = resolveBootstrap(context.bootstrap, ownBootstrap);
  const machines = readMachines(reader, own.machines, { name, os: own.os, sharedFs, mounts }, context.provisioners);
  return {
    ...own,
    name,
    machines,
    bootstrap,
    registerOn: own.registerOn ?? defaultRegisterOn(bootstrap, machines),
    busyFrom: own.busyFrom ?? (own.registerOn === 'kubernetes' ? 'kubernetes' : undefined),
    integrations: integrations.values,
  };
}
