/** Only the certificates of a PEM bundle, with plain line ends: whatever else the file holds stays behind. */
export function certificatesIn(pem: string): string[] {
  const blocks = pem.match(/-----BEGIN CERTIFICATE-----[^-]*-----END CERTIFICATE-----/g) ?? [];
  return blocks.map((block) => `${block.replace(/\s*\n\s*/g, '\n')}\n`);
}
