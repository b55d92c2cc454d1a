import type { z } from 'zod';
import type { ConfigPath, Fault } from './faults.js';
import { describeIssue, toFaults } from './issues.js';
import { respell, type UnknownKey } from './respell.js';
import { findSecretRefs } from './secret.js';
import { closest, suggest } from './suggest.js';
import { isMapping, startsWith, valueAt } from './values.js';

/** Reads the parts of one document, and goes on after a fault so that all are found in one run. */
export class Reader {
  readonly faults: Fault[] = [];
  readonly warnings: Fault[] = [];
  /** Keys that were probably meant, and so are not reported as missing too. */
  readonly #misspelt: ConfigPath[] = [];

  fault(path: ConfigPath, message: string, remedy: string): void {
    this.faults.push({ path, message, remedy });
  }

  warn(path: ConfigPath, message: string, remedy: string): void {
    this.warnings.push({ path, message, remedy });
  }

  /** Whether all at and below these paths was read as written. A check that builds on a faulty value only misleads. */
  isSound(...paths: ConfigPath[]): boolean {
    const unsound = [...this.faults.map(({ path }) => path), ...this.#misspelt];
    return !paths.some((prefix) => unsound.some((path) => startsWith(path, prefix)));
  }

  /** `siblings` are the keys of the same mapping that another schema reads. */
  read<T>(schema: z.ZodType<T>, value: unknown, path: ConfigPath, siblings: readonly string[] = []): T | undefined {
    return this.#parse(schema, value, path, siblings).data;
  }

  /** As `read`, but a faulty key costs only itself: it takes its default, or is left out. */
  readKeys<S extends z.ZodObject>(
    schema: S,
    value: unknown,
    path: ConfigPath,
    siblings: readonly string[] = [],
  ): Partial<z.output<S>> {
    const { data, spelt } = this.#parse(schema, value, path, siblings);
    if (data) return data as z.output<S>;
    const entries = Object.entries<z.ZodType>(schema.shape).map(([key, field]) => [
      key,
      field.safeParse(valueAt(spelt, [key])).data ?? field.safeParse(undefined).data,
    ]);
    return located(Object.fromEntries(entries.filter(([, item]) => item !== undefined)), spelt, path);
  }

  /** Refuses what no schema looks for: text that can't be stored or passed on as it is. */
  checkText(value: unknown, path: ConfigPath): void {
    if (typeof value === 'string' && /[\0\p{Surrogate}]/u.test(value)) {
      this.fault(path, 'holds a NUL or half of a Unicode character', 'Remove it; binary data belongs in a file');
    }
    if (typeof value !== 'object' || value === null) return;
    for (const [key, item] of Object.entries(value)) {
      if (key === '__proto__' || /[\p{Cc}\p{Surrogate}]/u.test(key)) {
        this.fault(path, 'has a key that is reserved or holds a control character', 'Rename it');
      } else this.checkText(item, [...path, isMapping(value) ? key : Number(key)]);
    }
  }

  #parse<T>(
    schema: z.ZodType<T>,
    value: unknown,
    path: ConfigPath,
    siblings: readonly string[],
  ): { data?: T; spelt: unknown } {
    const unknown: UnknownKey[] = [];
    const spelt = respell(schema, value, path, unknown);
    for (const { path: parent, key, known } of unknown) {
      const candidates = parent.length === path.length ? [...known, ...siblings] : known;
      const meant = closest(key, candidates);
      if (meant) this.#misspelt.push([...parent, meant]);
      const remedy = /[:=]/.test(key) ? 'Write "key: value", with a space after the colon' : suggest(key, candidates);
      this.fault([...parent, key], 'is not a known key', remedy);
    }
    const result = schema.safeParse(spelt, { error: describeIssue });
    if (result.success) return { data: located(result.data, spelt, path), spelt };
    for (const fault of toFaults(result.error.issues, spelt, path)) {
      const explained = fault.message === 'is required' && this.#misspelt.some((key) => startsWith(fault.path, key));
      if (!explained) this.faults.push(fault);
    }
    return { spelt };
  }
}

function located<T>(value: T, written: unknown, base: ConfigPath): T {
  for (const { ref, path } of findSecretRefs(value, [])) {
    // A lone secret may have become a list of one.
    const isLone = path.at(-1) === 0 && valueAt(written, path) === undefined;
    ref.locate([...base, ...(isLone ? path.slice(0, -1) : path)]);
  }
  return value;
}
