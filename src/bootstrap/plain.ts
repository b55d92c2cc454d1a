const PLAIN_ASCII = /^[\t\n -~]*$/;
const READABLE = /^[\t\n\P{C}]*$/u;

/** Whether a text may stand in a script as it is. The rest travels in base64. */
export function isPlain(text: string, forReading: boolean): boolean {
  return (forReading ? READABLE : PLAIN_ASCII).test(text);
}
