import { type DescField, type DescMessage, ScalarType } from '@bufbuild/protobuf';
import { FeatureSet_FieldPresence } from '@bufbuild/protobuf/wkt';
import { expect, test } from 'vitest';
import { z } from 'zod';
import { Provisioner } from '../../src/api/grpc/gen/muster/v1/provisioner_pb.js';
import { OPERATIONS, WATCH_EVENTS } from '../../src/service/operations/index.js';

const table = { ...OPERATIONS, watchEvents: WATCH_EVENTS };

/** Required in the table, yet `optional` in the proto, because their zero value would do harm if it were implied. */
const MUST_BE_SPELT_OUT = ['desired'];

function shapeOfSchema(schema: unknown): unknown {
  if (schema instanceof z.ZodOptional) {
    const inner = shapeOfSchema(schema.unwrap());
    return typeof inner === 'string' && inner !== 'map' ? `optional ${inner}` : inner;
  }
  if (schema instanceof z.ZodPipe) return shapeOfSchema(schema.out);
  if (schema instanceof z.ZodDefault) return shapeOfSchema(schema.unwrap());
  if (schema instanceof z.ZodObject) {
    return Object.fromEntries(Object.entries(schema.shape).map(([name, field]) => [name, shapeOfSchema(field)]));
  }
  if (schema instanceof z.ZodArray) return [shapeOfSchema(schema.element)];
  if (schema instanceof z.ZodRecord) return 'map';
  if (schema instanceof z.ZodNumber) return schema.isInt ? 'INT32' : 'DOUBLE';
  if (schema instanceof z.ZodBoolean) return 'BOOL';
  if (schema instanceof z.ZodString || schema instanceof z.ZodEnum) return 'STRING';
  throw new Error('The table uses a type that has no counterpart in the proto');
}

function shapeOfField(field: DescField): unknown {
  if (field.fieldKind === 'map') return 'map';
  const shape = field.message ? shapeOfMessage(field.message) : ScalarType[field.scalar as ScalarType];
  if (field.fieldKind === 'list') return [shape];
  const optional = !field.message && field.presence === FeatureSet_FieldPresence.EXPLICIT;
  return optional && !MUST_BE_SPELT_OUT.includes(field.name) ? `optional ${shape}` : shape;
}

function shapeOfMessage(message: DescMessage) {
  return Object.fromEntries(message.fields.map((field) => [field.jsonName, shapeOfField(field)]));
}

test('the proto has every operation of the table, with the same fields and types, and no other', () => {
  const inProto = Provisioner.methods.map(({ localName, input, output }) => [
    localName,
    { input: shapeOfMessage(input), output: shapeOfMessage(output) },
  ]);
  const inTable = Object.entries(table).map(([name, { input, output }]) => [
    name,
    { input: shapeOfSchema(input), output: shapeOfSchema(output) },
  ]);
  expect(Object.fromEntries(inProto)).toEqual(Object.fromEntries(inTable));
});
