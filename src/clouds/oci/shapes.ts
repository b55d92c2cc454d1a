export function isFlexible(shape: string): boolean {
  return /\.(Flex|Generic)$/.test(shape);
}

export function isArm(shape: string): boolean {
  return /^(VM|BM)\.(Standard\.(A\d|Ampere)|GPU\.GB\d)/.test(shape);
}

/** An OCPU is a core with two threads, or two Arm cores. On Ampere A1 and Grace it is one core of one thread. */
export function vcpusPerOcpu(shape: string): number {
  return /\.(A1|Ampere|GB\d+)[.-]/.test(shape) ? 1 : 2;
}
