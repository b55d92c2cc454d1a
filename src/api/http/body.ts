import { isUtf8 } from 'node:buffer';
import type { FastifyInstance, FastifyRequest } from 'fastify';
import { MusterError, messageOf } from '../../model/errors.js';
import { wrongMediaType } from './problem.js';

const JSON_TYPE = /^application\/([\w.-]+\+)?json\s*(;|$)/i;

/** Every body is JSON. An empty one is no body, whatever type the client's library gave it. */
export function acceptJsonBodies(app: FastifyInstance, maxNesting: number): void {
  const read = ({ headers }: FastifyRequest, bytes: Buffer): unknown => {
    if (bytes.length === 0) return undefined;
    const compressed = (headers['content-encoding'] ?? 'identity') !== 'identity';
    if (compressed || !JSON_TYPE.test(headers['content-type'] ?? '')) throw wrongMediaType();
    return parseJson(bytes, maxNesting);
  };
  app.removeAllContentTypeParsers();
  app.addContentTypeParser('*', { parseAs: 'buffer' }, (request, bytes: Buffer, done) => {
    let body: unknown;
    try {
      body = read(request, bytes);
    } catch (error) {
      return done(error as Error);
    }
    done(null, body);
  });
}

export function parseJson(bytes: Buffer, maxNesting: number): unknown {
  if (!isUtf8(bytes)) throw new MusterError('invalid_argument', 'The body is not UTF-8');
  const text = bytes.toString().replace(/^\uFEFF/, '');
  if (nestsDeeperThan(text, maxNesting)) {
    throw new MusterError('invalid_argument', `The body nests deeper than the limit of ${maxNesting} levels`);
  }
  try {
    return text.includes('__proto__') ? JSON.parse(text, refusePrototypeKey) : JSON.parse(text);
  } catch (error) {
    if (error instanceof MusterError) throw error;
    // V8 quotes the body, which may hold a node's key.
    const cause = messageOf(error).replace(/(, )?(\.\.\.)?".*$/s, '');
    throw new MusterError('invalid_argument', `The body is not valid JSON${cause && `: ${cause}`}`);
  }
}

/** Validation would drop this key without a word. */
function refusePrototypeKey(key: string, value: unknown): unknown {
  if (key === '__proto__') throw new MusterError('invalid_argument', '__proto__ is not allowed as a key');
  return value;
}

/** Runs before the parser, so that megabytes of brackets are refused after the first few. */
function nestsDeeperThan(text: string, limit: number): boolean {
  let depth = 0;
  let inString = false;
  for (let index = 0; index < text.length; index++) {
    const char = text[index];
    if (char === '"') inString = !inString;
    else if (inString) index += char === '\\' ? 1 : 0;
    else if (char === '}' || char === ']') depth--;
    else if ((char === '{' || char === '[') && ++depth > limit) return true;
  }
  return false;
}
