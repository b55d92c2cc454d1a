/** With `endpoint`, every service of OCI is at that address. */
export function baseOf(endpoint: string): string {
  return endpoint.replace(/(\/20160918)?\/*$/, '');
}
