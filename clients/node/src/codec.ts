/** Turns a loader's value into bytes and back. It never sees `null`. */
export interface Codec<T = unknown> {
  encode(value: T): string | Uint8Array;
  decode(data: Buffer): T;
}

/** Refuses what `JSON.stringify` would silently store as `null` or `{}`. */
function refuseLoss(_key: string, value: unknown): unknown {
  if (typeof value === "number" && !Number.isFinite(value)) {
    throw new RangeError(`JSON cannot hold ${value}; pass a codec`);
  }
  if (value instanceof Map || value instanceof Set || value instanceof Promise) {
    throw new TypeError(`JSON cannot hold a ${value.constructor.name}; pass a codec`);
  }
  return value;
}

/** The default. The Python package writes the same bytes. */
export const json: Codec = {
  encode(value) {
    const text: string | undefined = JSON.stringify(value, refuseLoss);
    if (text === undefined) throw new TypeError(`JSON cannot hold a ${typeof value}; pass a codec`);
    return text;
  },
  decode: (data) => JSON.parse(data.toString()),
};

/** Stores bytes as they are. Each caller gets a copy of its own. */
export const bytes: Codec<Uint8Array> = {
  encode: (value) => value,
  decode: (data) => Buffer.from(data),
};
