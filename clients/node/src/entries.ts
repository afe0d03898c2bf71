// From a value to what is stored, and to what its caller gets.

import { inspect, types } from "node:util";
import type { Codec } from "./codec.js";
import { lifetime } from "./durations.js";
import { messageOf, quoted } from "./errors.js";
import { flag, type Policy, tagList } from "./policy.js";
import type { Entry } from "./store.js";

const RESULT = "the result of tags";

export interface Encoded {
  data: Buffer | null;
  /** What a hit would give. */
  value: unknown;
}

export function encode(codec: Codec, key: string, value: unknown): Encoded {
  if (value === null || value === undefined) return { data: null, value: null };
  const encoded: unknown = codec.encode(value);
  if (typeof encoded !== "string" && !types.isUint8Array(encoded)) {
    throw new TypeError(`a codec encodes to a string or bytes, not ${inspect(encoded)}`);
  }
  const data = Buffer.from(encoded);
  try {
    return { data, value: codec.decode(data) };
  } catch (cause) {
    const problem = `the codec can't decode what it encoded for ${quoted(key)}`;
    throw new TypeError(`${problem}: ${messageOf(cause)}`, { cause });
  }
}

/** There is none for a value that has expired already. */
export function entryOf(policy: Policy, value: unknown, data: Buffer | null): Entry | undefined {
  if (!data) return negativeEntry(policy);
  const { ttl, tags: given } = policy;
  const tags = typeof given === "function" ? tagList(RESULT, consult("tags", given, value)) : given;
  if (typeof ttl !== "function") return { data, ttl: ttl as number, tags };
  const result = consult("ttl", ttl, value);
  const life = lifetime("the result of ttl", /^\s*-\d/.test(String(result)) ? 0 : result);
  return life > 0 ? { data, ttl: life, tags } : undefined;
}

export function negativeEntry({ tags }: Policy): Entry {
  if (typeof tags !== "function") return { data: null, tags };
  let result: unknown;
  try {
    result = tags(null);
  } catch {
    // A function that was written for values has no tags for absence.
  }
  return { data: null, tags: tagList(RESULT, result ?? []) };
}

export function isWorthStoring({ storeIf }: Policy, value: unknown): boolean {
  try {
    return !storeIf || flag("the result of storeIf", consult("storeIf", storeIf, value ?? null));
  } catch (error) {
    // A test that was written for values has no opinion of absence.
    if (value === null || value === undefined) return true;
    throw error;
  }
}

/** Only `true` counts, or a test that returns a promise would turn every failure into absence. */
export function meansMissing({ missing }: Policy, error: unknown): boolean {
  if (!missing) return false;
  return flag("the result of missing", consult("missing", missing, error) || false);
}

function consult(name: string, option: (subject: unknown) => unknown, subject: unknown): unknown {
  try {
    return option(subject);
  } catch (cause) {
    throw new TypeError(`the ${name} function threw: ${messageOf(cause)}`, { cause });
  }
}
