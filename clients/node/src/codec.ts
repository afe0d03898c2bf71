/** Values to bytes and back. */

import { isUtf8 } from "node:buffer";
import { inspect, types } from "node:util";
import { deserialize, serialize } from "node:v8";
import { deflateSync, inflateSync } from "node:zlib";

/**
 * Turns a loader's value into bytes and back. It never sees `null`.
 * `decode` throws on bytes that it can't read, and the value is then loaded again.
 */
export interface Codec<T = unknown> {
  encode(value: T): string | Uint8Array;
  decode(data: Buffer): T;
}

/** A codec that gives back `Jsonified<T>` for a `T`. */
export interface JsonCodec extends Codec {
  readonly jsonifies: true;
}

type Callable = (...args: never[]) => unknown;
type Refused =
  | bigint
  | symbol
  | Callable
  | RegExp
  | ReadonlyMap<unknown, unknown>
  | ReadonlySet<unknown>
  | Promise<unknown>
  | ArrayBuffer;
type Kept<T, K extends keyof T> = K extends symbol
  ? never
  : unknown extends T[K]
    ? K
    : T[K] extends Callable | symbol
      ? never
      : K;

/** What JSON gives back for a `T`: a `Date` is a string, methods go, and the refused is `never`. */
export type Jsonified<T> = unknown extends T
  ? T
  : T extends ArrayBufferView
    ? never
    : T extends { toJSON(...args: never[]): infer Converted }
      ? Jsonified<Converted>
      : T extends Refused
        ? never
        : T extends readonly [unknown, ...unknown[]]
          ? { [K in keyof T]: Jsonified<T[K]> }
          : T extends readonly (infer Member)[]
            ? Jsonified<Member>[]
            : T extends string | number | boolean
              ? T
              : T extends object
                ? { [K in keyof T as Kept<T, K>]: Jsonified<T[K]> }
                : T;

/** True of an object literal, even one from another realm, such as a Jest test's. */
export function isPlain(value: unknown): value is object {
  if (typeof value !== "object" || value === null) return false;
  const prototype = Object.getPrototypeOf(value);
  return prototype === null || Object.getPrototypeOf(prototype) === null;
}

/** Names a value's type for an error, without showing its data. */
export function kindOf(value: unknown): string {
  if (value === null || value === undefined) return String(value);
  if (typeof value === "number" && !Number.isFinite(value)) return String(value);
  if (typeof value !== "object") return `a ${typeof value}`;
  if (types.isDate(value) && Number.isNaN(value.getTime())) return "an invalid Date";
  return `an instance of ${value.constructor?.name || tagOf(value).slice(8, -1)}`;
}

function tagOf(value: object): string {
  return Object.prototype.toString.call(value);
}

/** True of a class's instance whose data is in its own properties, where JSON finds it. */
function isRecord(value: object): boolean {
  if (Symbol.iterator in value || Symbol.asyncIterator in value) return false;
  return tagOf(value) === "[object Object]" && Object.keys(value).length > 0;
}

function notJson(value: unknown, key: string): string {
  const place = key ? ` (at ${JSON.stringify(key)})` : "";
  return `JSON cannot hold ${kindOf(value)}${place}; convert it, or pass a codec such as structured`;
}

/** Refuses what `JSON.stringify` would store as `null`, `{}` or something else entirely. */
function refuseLoss(this: Record<string, unknown>, key: string, value: unknown): unknown {
  switch (typeof value) {
    case "string":
    case "boolean":
      return value;
    case "number":
      if (Number.isFinite(value)) return value;
      throw new RangeError(notJson(value, key));
    case "bigint":
      throw new TypeError(notJson(value, key));
    case "object": {
      // `value` is what `toJSON` gave, which hides a Buffer and an invalid Date.
      const given = this[key];
      if (given !== value && (value === null ? types.isDate(given) : ArrayBuffer.isView(given))) {
        throw new TypeError(notJson(given, key));
      }
      if (value === null || Array.isArray(value) || isPlain(value) || isRecord(value)) return value;
      throw new TypeError(notJson(value, key));
    }
    default:
      if (Array.isArray(this)) throw new TypeError(notJson(value, key));
      return value;
  }
}

/** Deeper than this, a value may contain itself. */
const DEEPEST = 64;

/**
 * What JSON would give back for data in which `refuseLoss` would find nothing, and else `undefined`.
 * A replacer makes encoding much slower, and parsing takes longer than copying.
 */
function simpleCopy(value: unknown, depth: number): unknown {
  if (typeof value === "string" || typeof value === "boolean" || value === null) return value;
  // JSON has no negative zero.
  if (typeof value !== "object") return Number.isFinite(value) ? value || 0 : undefined;
  if (value instanceof Date) {
    return value.toJSON === Date.prototype.toJSON ? (value.toJSON() ?? undefined) : undefined;
  }
  if (depth === DEEPEST || "toJSON" in value) return undefined;
  if (Array.isArray(value)) {
    const copy: unknown[] = [];
    for (let at = 0; at < value.length; at++) {
      const member = simpleCopy(value[at], depth + 1);
      if (member === undefined) return undefined;
      copy.push(member);
    }
    return copy;
  }
  if (!isPlain(value)) return undefined;
  const copy: Record<string, unknown> = {};
  for (const name of Object.keys(value)) {
    const given = (value as Record<string, unknown>)[name];
    if (given === undefined) continue;
    const member = simpleCopy(given, depth + 1);
    // Assigning to an inherited name, such as `__proto__`, may not make a property.
    if (member === undefined || name in copy) return undefined;
    copy[name] = member;
  }
  return copy;
}

function checkedJson(value: unknown): string {
  const text: string | undefined = JSON.stringify(value, refuseLoss);
  if (text === undefined) throw new TypeError(notJson(value, ""));
  return text;
}

/** A value's JSON, as text, which the clients write faster than bytes, and what it decodes to. */
export function throughJson(value: unknown): { data: string; value: unknown } {
  const copy = simpleCopy(value, 0);
  if (copy !== undefined) return { data: JSON.stringify(copy), value: copy };
  const data = checkedJson(value);
  return { data, value: JSON.parse(data) };
}

/** The default, which the Python package reads too. */
export const json: JsonCodec = {
  jsonifies: true,
  encode(value) {
    const copy = simpleCopy(value, 0);
    return copy === undefined ? checkedJson(value) : JSON.stringify(copy);
  },
  decode(data) {
    const text = data.toString();
    // Bytes that aren't UTF-8 become this character.
    if (text.includes("\uFFFD") && !isUtf8(data)) {
      throw new SyntaxError("the stored value is not JSON: it is not UTF-8");
    }
    return JSON.parse(text);
  },
};

/** Stores bytes as they are. Each caller gets a copy of its own. */
export const bytes: Codec<Uint8Array> = {
  encode(value) {
    if (types.isUint8Array(value)) return value;
    throw new TypeError(`the bytes codec holds a Buffer or a Uint8Array, not ${kindOf(value)}`);
  },
  decode: (data) => Buffer.from(data),
};

/** What is inside a value that V8 gives back as it was. It would drop a class or private fields. */
function membersOf(value: unknown): Iterable<unknown> {
  if (Array.isArray(value) || types.isSet(value)) return value;
  if (types.isMap(value)) return [...value.keys(), ...value.values()];
  if (isPlain(value)) return Object.values(value);
  if (types.isDate(value) || types.isRegExp(value)) return [];
  if (types.isArrayBuffer(value) || ArrayBuffer.isView(value)) return [];
  throw new TypeError(
    `the structured codec cannot hold ${kindOf(value)}; convert it to plain data`,
  );
}

/** Plain data with `Date`, `Map`, `Set`, `BigInt`, `RegExp` and buffers, for Node alone. */
export const structured: Codec = {
  encode(value) {
    const found = new Set([[value] as unknown]);
    for (const each of found) {
      for (const member of membersOf(each)) {
        if (Object(member) === member || typeof member === "symbol") found.add(member);
      }
    }
    return serialize(value);
  },
  // The buffers in the result are views of the input, so each caller needs a copy of it.
  decode: (data) => deserialize(new Uint8Array(data)),
};

/** `codec`'s bytes in zlib's format, which the Python package's `compressed` reads too. */
export function compressed(codec?: JsonCodec): JsonCodec;
export function compressed<T>(codec: Codec<T>): Codec<T>;
export function compressed(codec: Codec = json): Codec {
  if (typeof codec?.encode !== "function" || typeof codec.decode !== "function") {
    throw new TypeError(
      `compressed() takes a codec, with encode and decode, not ${inspect(codec)}`,
    );
  }
  return {
    ...("jsonifies" in codec && { jsonifies: codec.jsonifies }),
    encode: (value) => deflateSync(codec.encode(value)),
    decode: (data) => codec.decode(inflateSync(data)),
  };
}
