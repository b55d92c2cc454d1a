import type { DescMessage } from '@bufbuild/protobuf';
import { BinaryReader, WireType } from '@bufbuild/protobuf/wire';
import { compressionGzip } from '@connectrpc/connect-node';
import { MusterError } from '../../model/errors.js';
import type { CountedBody } from '../body-allowance.js';
import type { ApiLimits } from '../limits.js';

/** A flag for compression, and the message's length. */
const PREFIX_BYTES = 5;

/** Two bytes on the wire can be an object in memory, so fields are counted before any is decoded. */
function checkFields(type: DescMessage, message: Uint8Array, limits: ApiLimits): void {
  let values = 0;
  const walk = ({ fields }: DescMessage, bytes: Uint8Array): void => {
    const reader = new BinaryReader(bytes);
    for (let members = 0; reader.pos < reader.len; ) {
      const [number, wireType] = reader.tag();
      const field = fields.find((each) => each.number === number);
      if (++values > limits.values) {
        throw new MusterError('invalid_argument', `The message has more than the limit of ${limits.values} values`);
      }
      if (field?.fieldKind !== 'list' && ++members > limits.members) {
        const name = field?.jsonName ?? 'A message';
        throw new MusterError('invalid_argument', `${name} has more than the limit of ${limits.members} members`);
      }
      const nested = field?.fieldKind === 'map' ? undefined : field?.message;
      if (nested && wireType === WireType.LengthDelimited) walk(nested, reader.bytes());
      else reader.skip(wireType, number);
    }
  };
  walk(type, message);
}

/** Reads a call's one message, under the limits. What is too long or malformed is left for Connect to refuse. */
export async function readMessage(
  chunks: AsyncIterable<Uint8Array>,
  type: DescMessage,
  counted: CountedBody,
  limits: ApiLimits,
): Promise<Uint8Array> {
  const parts: Uint8Array[] = [];
  let size = 0;
  // Not `for await`, which would destroy the stream before a refusal is sent.
  const iterator = chunks[Symbol.asyncIterator]();
  while (size <= PREFIX_BYTES + limits.bodyBytes) {
    const { done, value } = await iterator.next();
    if (done) break;
    counted.add(value.length);
    parts.push(value);
    size += value.length;
  }
  const whole = Buffer.concat(parts);
  if (size < PREFIX_BYTES) return whole;
  const sent = whole.subarray(PREFIX_BYTES, PREFIX_BYTES + whole.readUInt32BE(1));
  try {
    const message = whole.readUInt8(0) & 1 ? await compressionGzip.decompress(sent, limits.bodyBytes) : sent;
    counted.add(Math.max(0, message.length - sent.length));
    checkFields(type, message, limits);
  } catch (error) {
    if (error instanceof MusterError) throw error;
  }
  return whole;
}
