import { pino, stdSerializers, stdTimeFunctions } from 'pino';
import { MusterError } from '../model/errors.js';
import type { Log } from './log.js';

const LEVELS = ['debug', 'info', 'warn', 'error'] as const;
const FORMATS = ['json', 'text'] as const;

export interface LoggerOptions {
  level: (typeof LEVELS)[number];
  /** Lines for a person, rather than JSON. */
  readable: boolean;
  write(text: string): void;
}

export interface Logger {
  log: Log;
  /** Whether a line for each request is worth building. */
  verbose: boolean;
  /** Every text written from now on passes through `scrub`. */
  scrubWith(scrub: (text: string) => string): void;
  /** Tells the operator something at any level: `text` on a terminal, and else one JSON line. */
  announce(fields: object, message: string, text?: string): void;
}

export function createLogger({ level, readable, write }: LoggerOptions): Logger {
  let scrub = (text: string): string => text;
  const destination = {
    write(line: string): void {
      // Value by value, so that JSON's escapes can't hide a secret, and a mask can't break the JSON.
      const entry = JSON.parse(line, (_key, value: unknown) => (typeof value === 'string' ? scrub(value) : value));
      write(`${readable ? formatReadable(entry) : JSON.stringify(entry)}\n`);
    },
  };
  const log = pino(
    {
      level,
      base: null,
      timestamp: stdTimeFunctions.isoTime,
      formatters: { level: (label) => ({ level: label }) },
      serializers: { err: serializeError, error: serializeError },
    },
    destination,
  );
  const always = log.child({}, { level: 'info' });
  return {
    log,
    verbose: level === 'debug',
    scrubWith(next) {
      scrub = next;
    },
    announce(fields, message, text = message) {
      if (readable) write(`${scrub(text)}\n`);
      else always.info(fields, message);
    },
  };
}

/** The process's logger, on stderr, as `MUSTER_LOG_LEVEL` and `MUSTER_LOG_FORMAT` ask. */
export function stderrLogger(env: NodeJS.ProcessEnv): Logger {
  // A closed terminal or pipe must not stop a service that is paying for nodes.
  process.stderr.on('error', () => {});
  const format = choice(env, 'MUSTER_LOG_FORMAT', FORMATS) ?? (process.stderr.isTTY ? 'text' : 'json');
  return createLogger({
    level: choice(env, 'MUSTER_LOG_LEVEL', LEVELS) ?? 'info',
    readable: format === 'text',
    write: (text) => process.stderr.write(text),
  });
}

function choice<T extends string>(env: NodeJS.ProcessEnv, name: string, allowed: readonly T[]): T | undefined {
  const given = env[name]?.trim().toLowerCase();
  const found = allowed.find((value) => value === given);
  if (given && !found) throw new MusterError('invalid_argument', `${name} must be one of ${allowed.join(', ')}`);
  return found;
}

/** An SDK's error may carry the whole request, with its headers and user data, so its other members are left out. */
function serializeError(error: unknown): unknown {
  if (!(error instanceof Error)) return error;
  const { type, message, stack, code } = stdSerializers.err(error);
  return { type, message, code, stack };
}

function formatReadable({ time, level, msg, ...fields }: Record<string, unknown>): string {
  const pairs = Object.entries(fields).map(([key, value]) => {
    const isWord = typeof value === 'string' && /^[^\s"]+$/.test(value);
    return ` ${key}=${isWord ? value : JSON.stringify(value)}`;
  });
  const line = `${String(time).slice(11, 19)}Z ${String(level).toUpperCase().padEnd(5)} ${msg}${pairs.join('')}`;
  // Text from users and nodes must not drive the terminal, or pose as a line of its own.
  return line
    .replace(/[^\P{Cc}\n]|\p{Bidi_Control}/gu, (char) => `\\u${char.charCodeAt(0).toString(16).padStart(4, '0')}`)
    .replaceAll('\n', '\n    ');
}
