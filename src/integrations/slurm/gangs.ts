/**
 * Splits names into gangs and the rest. Jobs that share a node make one gang, since each of them needs that node near
 * its others. A job's names that are not among `names` are passed over.
 */
export function formGangs(
  names: readonly string[],
  jobs: readonly (readonly string[])[],
): { gangs: string[][]; singles: string[] } {
  const groupOf = new Map(names.map((name) => [name, [name]]));
  for (const job of jobs) {
    const groups = [...new Set(job.map((name) => groupOf.get(name)).filter((group) => group !== undefined))];
    const [largest = [], ...others] = groups.sort((a, b) => b.length - a.length);
    for (const name of others.flat()) {
      largest.push(name);
      groupOf.set(name, largest);
    }
  }
  const groups = [...new Set(groupOf.values())];
  return {
    gangs: groups.filter((group) => group.length > 1),
    singles: groups.filter((group) => group.length === 1).flat(),
  };
}
