const MS_PER_UNIT = { d: 86_400_000, h: 3_600_000, m: 60_000, s: 1000, ms: 1 } as const;

/** Milliseconds in a text such as `500ms`, `15m` or `1h30m`. */
export function parseDuration(text: string): number | undefined {
  const compact = text.replaceAll(' ', '');
  if (!/^(\d+(\.\d+)?(ms|[smhd]))+$/.test(compact)) return undefined;
  let total = 0;
  for (const [, amount, unit] of compact.matchAll(/([\d.]+)(ms|[smhd])/g)) {
    total += Number(amount) * MS_PER_UNIT[unit as keyof typeof MS_PER_UNIT];
  }
  return total <= 3650 * MS_PER_UNIT.d ? Math.round(total) : undefined;
}

/** The two largest units, as in `1h30m`. */
export function formatDuration(ms: number): string {
  const parts: string[] = [];
  let rest = Math.round(ms);
  for (const [unit, size] of Object.entries(MS_PER_UNIT)) {
    if (rest < size || (unit === 'ms' && ms >= 10_000)) continue;
    parts.push(`${Math.floor(rest / size)}${unit}`);
    rest %= size;
  }
  return parts.slice(0, 2).join('') || '0s';
}

/** MiB in a text such as `4Gi`, `4GiB`, `512Mi` or the decimal `4G`, rounded up. */
export function parseSize(text: string): number | undefined {
  const match = /^(\d+(?:\.\d+)?) ?([kmgt])(i?)b?$/i.exec(text.trim());
  if (!match) return undefined;
  const [, amount, prefix = '', binary] = match;
  const bytes = Number(amount) * (binary ? 1024 : 1000) ** ('kmgt'.indexOf(prefix.toLowerCase()) + 1);
  return Math.ceil(bytes / 2 ** 20);
}

/** Money is counted in millionths, so that sums are exact. */
export function toMicros(amount: number): number {
  return Math.round(amount * 1e6);
}

export function fromMicros(micros: number): number {
  return micros / 1e6;
}
