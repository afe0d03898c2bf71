import { inspect } from "node:util";
import timestring from "timestring";

type Unit = "ms" | "s" | "m" | "h" | "d" | "S" | "H" | "D";

/** Numbers with units: "250ms", "30s", "1.5m", "2h", "7d", "1m30s". Only zero needs none. */
export type Duration = `${number}${Unit}` | `${number}${string}${Unit}` | 0;

export type Forever = "forever" | "Forever" | "FOREVER";

export const LONGEST = { ms: 3650 * 86_400_000, text: "3650d" };

/** The parser skips what it doesn't know, such as a sign or a number with no unit. */
const SHAPE = /^\s*(\d+(\.\d+)?\s*[a-z]+\s*)+$/i;

/** Every call names its durations again, hits included. */
const parsed = new Map<unknown, number>();
const MOST_PARSED = 1000;

function parse(name: string, value: unknown): number {
  if (typeof value !== "string" || !SHAPE.test(value)) {
    throw new RangeError(`${name} needs a unit, as in "250ms" or "30s", not ${inspect(value)}`);
  }
  if (/\d\s*M(?![a-zA-Z])/.test(value)) {
    throw new RangeError(`${name} is ambiguous: write "m" for minutes, not ${inspect(value)}`);
  }
  try {
    const ms = timestring(value, "ms");
    if (parsed.size === MOST_PARSED) parsed.clear();
    parsed.set(value, ms);
    return ms;
  } catch (cause) {
    throw new RangeError(`${name} has an unknown unit: ${inspect(value)}`, { cause });
  }
}

export function milliseconds(name: string, value: unknown, least = 0, most = LONGEST): number {
  const ms = value === 0 ? 0 : (parsed.get(value) ?? parse(name, value));
  if (ms < least || ms > most.ms) {
    throw new RangeError(`${name} must be from ${least}ms to ${most.text}, not ${inspect(value)}`);
  }
  return Math.round(ms);
}

/** Like `milliseconds`, with `Infinity` for "forever". */
export function lifetime(name: string, value: unknown, least = 0): number {
  const forever = typeof value === "string" && !parsed.has(value) && /^\s*forever\s*$/i.test(value);
  return forever ? Infinity : milliseconds(name, value, least);
}
