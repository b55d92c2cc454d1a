/** Numbers and times follow the browser's locale and time zone. */
const NUMBER = new Intl.NumberFormat();
const DOLLARS = { style: 'currency', currency: 'USD' } as const;
const CENTS = new Intl.NumberFormat(undefined, DOLLARS);
const SMALL_PRICE = new Intl.NumberFormat(undefined, { ...DOLLARS, maximumFractionDigits: 4 });
const MOMENT = new Intl.DateTimeFormat(undefined, { dateStyle: 'medium', timeStyle: 'medium' });
const CLOCK = { hour: 'numeric', minute: '2-digit' } as const;
const HOUR = new Intl.DateTimeFormat(undefined, CLOCK);
const DAY_AND_HOUR = new Intl.DateTimeFormat(undefined, { month: 'short', day: 'numeric', ...CLOCK });

const UNITS = [
  ['day', 86_400_000],
  ['hour', 3_600_000],
  ['minute', 60_000],
  ['second', 1000],
  ['millisecond', 1],
] as const;

export function number(value: number): string {
  return NUMBER.format(value);
}

export function counted(count: number, noun: string): string {
  return `${number(count)} ${noun}${count === 1 ? '' : 's'}`;
}

export function cents(amount: number): string {
  return CENTS.format(amount);
}

/** Cents, and more digits where a small price needs them. */
export function money(amount: number): string {
  return (amount < 1 ? SMALL_PRICE : CENTS).format(amount);
}

/** A price that is not known is never shown as zero. */
export function price(amount: number | undefined): string {
  return amount === undefined ? 'Unknown' : money(amount);
}

export function moment(time: string): string {
  return MOMENT.format(new Date(time));
}

export function shortMoment(time: string, withDay: boolean): string {
  return (withDay ? DAY_AND_HOUR : HOUR).format(new Date(time));
}

export function duration(ms: number): string {
  const [unit, size] = UNITS.find(([, size]) => ms >= 2 * size) ?? UNITS[4];
  return (ms / size).toLocaleString(undefined, { style: 'unit', unit, maximumFractionDigits: ms < 10_000 ? 1 : 0 });
}

/** `boot_failed` as `Boot failed`. */
export function words(code: string): string {
  return code.charAt(0).toUpperCase() + code.slice(1).replaceAll('_', ' ');
}

/** A code may end in the name of its source, which the message gives too. */
export function problemTitle(code: string): string {
  return words(code.replace(/[:.].*/, '').replace(/^tes_/, 'TES_'));
}
