import { type DescMessage, isFieldSet, type Message } from '@bufbuild/protobuf';
import { FeatureSet_FieldPresence } from '@bufbuild/protobuf/wkt';
import { z } from 'zod';
import { MusterError } from '../../model/errors.js';

type Fields = Record<string, unknown>;

/** These were released without `optional`, and have since got a default. */
const ZERO_IS_ABSENT = new Set(['Task.count']);

/** A request as the service takes it. Protobuf can't tell an empty list from an absent one, so the schema decides. */
export function toInput(type: DescMessage, message: Message, schema: z.ZodObject): Fields {
  const input = toFields(type, message);
  for (const [name, field] of Object.entries(schema.shape)) if (field instanceof z.ZodArray) input[name] ??= [];
  return input;
}

function toFields(type: DescMessage, message: Message): Fields {
  // A newer client's field may be one that forbids what this version would go on to do.
  const unknown = message.$unknown?.[0];
  if (unknown) throw new MusterError('invalid_argument', `${type.name} has no field number ${unknown.no}`);

  const fields: Fields = {};
  for (const field of type.fields) {
    const value = (message as unknown as Fields)[field.localName];
    const alwaysPresent = field.fieldKind === 'scalar' && field.presence === FeatureSet_FieldPresence.IMPLICIT;
    if ((!alwaysPresent || ZERO_IS_ABSENT.has(`${type.name}.${field.name}`)) && !isFieldSet(message, field)) continue;
    const nested = field.message;
    if (!nested) fields[field.jsonName] = value;
    else if (Array.isArray(value)) fields[field.jsonName] = value.map((item) => toFields(nested, item));
    else fields[field.jsonName] = toFields(nested, value as Message);
  }
  return fields;
}
