import { expect, it } from 'vitest';
import { z } from 'zod';
import { durationText, sizeText } from '../../src/service/operations/declare.js';
import { validate } from '../../src/service/validate.js';

const schema = z.strictObject({ memory: sizeText, ttl: durationText.optional() });

it.each([
  [{ memory: 1024 }, 'memory must be a size such as'],
  [{ memory: '1Gi', ttl: 3600 }, 'ttl must be a duration such as'],
  [{ memory: '1Gi', ttl: null }, 'ttl must not be null'],
  [{}, 'memory is required'],
])('says how to put %j right', (input, message) => {
  expect(() => validate(schema, input)).toThrow(message);
});
