import { X509Certificate } from 'node:crypto';
import { type AsnType, Constructed, fromBER, OctetString } from 'asn1js';

export interface SignedData {
  content: Buffer;
  signature: Buffer;
  certificates: X509Certificate[];
}

const CONTEXT_SPECIFIC = 3;

function childrenOf(node: AsnType | undefined): AsnType[] {
  if (!(node instanceof Constructed)) throw new Error('A structure is missing');
  return node.valueBlock.value;
}

function bytesOf(node: AsnType | undefined): Buffer {
  if (!(node instanceof OctetString)) throw new Error('A string is missing');
  return Buffer.from(node.getValue());
}

/**
 * Takes PKCS #7 signed data apart (RFC 2315, section 9), as Azure makes it: one signer, who signs the content itself.
 * It verifies nothing, and throws at any other shape.
 */
export function readSignedData(der: Buffer): SignedData {
  const [, wrapped] = childrenOf(fromBER(der).result);
  const [, , contentInfo, ...rest] = childrenOf(childrenOf(wrapped)[0]);
  const [, content] = childrenOf(contentInfo);
  const bundle = rest.find(({ idBlock }) => idBlock.tagClass === CONTEXT_SPECIFIC && idBlock.tagNumber === 0);
  const [signer] = childrenOf(rest.at(-1));
  return {
    content: bytesOf(childrenOf(content)[0]),
    signature: bytesOf(childrenOf(signer).find((field) => field instanceof OctetString)),
    certificates: childrenOf(bundle).map((node) => new X509Certificate(node.valueBeforeDecodeView)),
  };
}
