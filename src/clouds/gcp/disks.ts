/** The API doesn't say which disks a series boots from. The first match wins. */
const BOOT_DISKS: [RegExp, string[]][] = [
  [/^(c4[ad]?|n4[ad]?|m4|x4|h4d|a4x?|g4|a3-ultragpu)-|^c3-.*-metal$/, ['hyperdisk-balanced']],
  [/^(c3d?|m3|z3|a3)-/, ['pd-balanced', 'pd-ssd', 'hyperdisk-balanced']],
  [/^h3-/, ['pd-balanced', 'hyperdisk-balanced']],
  [/^g2-/, ['pd-balanced', 'pd-ssd']],
  [/^(e2|n1|n2d?|t2[ad]|c2d?|a2)-/, ['pd-balanced', 'pd-ssd', 'pd-standard']],
];
export const LISTED_DISKS = new Set(BOOT_DISKS.flatMap(([, disks]) => disks));

export function bootDisksOf(type: string): string[] | undefined {
  return BOOT_DISKS.find(([series]) => series.test(type))?.[1];
}
