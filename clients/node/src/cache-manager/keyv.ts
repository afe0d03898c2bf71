// Values as Keyv 5 stores them, so that it and this cache read what the other wrote.

import type { Codec } from "../codec.js";

export interface Stored<T = unknown> {
  value: T;
  /** In milliseconds since the epoch. */
  expires?: number | undefined;
}

/** Stands for a result that only its own caller may have. It is never stored. */
export const UNSHARED: Stored = Object.freeze({ value: undefined });
const UNSHARED_TEXT = '"unshared"';

const BYTES = ":base64:";
/** Finds every string value that begins with a colon. A reviver makes parsing much slower. */
const ESCAPED = /[:,[]":/;

function replace(this: Record<string, unknown>, name: string, value: unknown): unknown {
  const given = this[name];
  if (Buffer.isBuffer(given)) return BYTES + given.toString("base64");
  return typeof value === "string" && value.startsWith(":") ? `:${value}` : value;
}

function revive(_: string, value: unknown): unknown {
  if (typeof value !== "string" || !value.startsWith(":")) return value;
  return value.startsWith(BYTES)
    ? Buffer.from(value.slice(BYTES.length), "base64")
    : value.slice(1);
}

export const keyv: Codec<Stored> = {
  encode(stored) {
    if (stored === UNSHARED) return UNSHARED_TEXT;
    return JSON.stringify({ value: stored.value, expires: stored.expires }, replace);
  },
  decode(data) {
    const text = data.toString();
    if (text === UNSHARED_TEXT) return UNSHARED;
    const stored = ESCAPED.test(text) ? JSON.parse(text, revive) : JSON.parse(text);
    if (stored?.value === undefined) throw new TypeError("the stored value is not one of Keyv's");
    return stored;
  },
};

export function isKeyv(data: Buffer | null): boolean {
  try {
    return data !== null && keyv.decode(data) !== UNSHARED;
  } catch {
    return false;
  }
}

/** What a hit on this value would give. */
export const asHit = (value: unknown): unknown =>
  keyv.decode(Buffer.from(keyv.encode({ value }))).value;
