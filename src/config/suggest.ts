/** A word without the differences of case and punctuation. */
export function fold(word: string): string {
  return word.toLowerCase().replace(/[\s_-]/g, '');
}

/** Insertions, deletions, changes and swaps of neighbours. */
function editDistance(a: string, b: string): number {
  const width = b.length + 1;
  const table: number[] = [];
  const at = (i: number, j: number): number => table[i * width + j] ?? 0;
  for (let i = 0; i <= a.length; i++) {
    for (let j = 0; j <= b.length; j++) {
      if (i === 0 || j === 0) {
        table.push(i + j);
        continue;
      }
      const swapped = i > 1 && j > 1 && a[i - 1] === b[j - 2] && a[i - 2] === b[j - 1];
      const changed = at(i - 1, j - 1) + Number(a[i - 1] !== b[j - 1]);
      table.push(Math.min(at(i - 1, j) + 1, at(i, j - 1) + 1, changed, swapped ? at(i - 2, j - 2) + 1 : Infinity));
    }
  }
  return at(a.length, b.length);
}

/** The candidate that was probably meant. */
export function closest(word: string, candidates: readonly string[]): string | undefined {
  const written = fold(word).slice(0, 64);
  const ranked = candidates
    .map((candidate) => ({ candidate, distance: editDistance(written, fold(candidate)) }))
    .sort((a, b) => a.distance - b.distance);
  const near = ranked.find(({ distance }) => distance <= Math.min(3, Math.max(1, Math.floor(written.length / 3))));
  if (near || written.length < 3) return near?.candidate;
  return ranked.find(({ candidate }) => fold(candidate).includes(written) || written.endsWith(fold(candidate)))
    ?.candidate;
}

/** A remedy for a word that is none of the candidates. */
export function suggest(word: string, candidates: readonly string[]): string {
  const meant = closest(word, candidates);
  if (meant) return `Did you mean ${meant}?`;
  return candidates.length ? `Use one of: ${candidates.join(', ')}` : 'Remove it: there are none to choose from';
}
