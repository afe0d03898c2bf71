// From a value to what is stored, and to what its caller gets.

import { inspect, types } from "node:util";
import { type Codec, json, throughJson } from "./codec.js";
import { lifetime } from "./durations.js";
import { messageOf, quoted } from "./errors.js";
import { type Config, flag, NO_TAGS, type Policy, tagList } from "./policy.js";
import type { Entry } from "./store.js";
import { refuseMistaken, warnOfTemplates } from "./tags.js";

const RESULT = "the result of tags";

export interface Encoded {
  data: Buffer | string | null;
  /** What a hit would give. */
  value: unknown;
}

export function encode(codec: Codec, key: string, value: unknown): Encoded {
  if (value === null || value === undefined) return { data: null, value: null };
  if (codec === json) return throughJson(value);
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

/** There is none for a value that has expired already, or for an absence whose tags are unknown. */
export function entryOf(
  config: Config,
  policy: Policy,
  key: string,
  value: unknown,
  data: Buffer | string | null,
): Entry | undefined {
  if (!data) return negativeEntry(config, policy, key);
  const { ttl } = policy;
  const tags = allTags(config, policy, key, value);
  if (typeof ttl !== "function") return { data, ttl: ttl as number, tags };
  const result = consult("ttl", ttl, value);
  const life = lifetime("the result of ttl", /^\s*-\d/.test(String(result)) ? 0 : result);
  return life > 0 ? { data, ttl: life, tags } : undefined;
}

export function negativeEntry(config: Config, policy: Policy, key: string): Entry | undefined {
  try {
    return { data: null, tags: allTags(config, policy, key, null) };
  } catch (error) {
    // Stored without its tags, it would outlive their invalidation.
    const advice = "have the tags function return tags for null, from its second argument, the key";
    config.logOnce("tags of null", `the absence of ${quoted(key)} is not cached: ${advice}`, error);
    return undefined;
  }
}

/** The shield's tags and the call's. */
function allTags(config: Config, policy: Policy, key: string, value: unknown): readonly string[] {
  const { shieldTags, tags } = policy;
  if (shieldTags === NO_TAGS && tags === NO_TAGS) return NO_TAGS;
  // Where `cached` has filled them in, they are another list.
  if (shieldTags === config.defaults.tags && typeof shieldTags !== "function") {
    warnOfTemplates(shieldTags, config);
  }
  const all = [shieldTags, tags].flatMap((given) =>
    typeof given === "function" ? computedTags(key, () => given(value, key)) : given,
  );
  return tagList("tags", all);
}

function computedTags(key: string, compute: () => unknown): readonly string[] {
  try {
    const tags = tagList(RESULT, consult("tags", compute, undefined));
    refuseMistaken(tags);
    return tags;
  } catch (error) {
    (error as Error).message += ` (for ${quoted(key)})`;
    throw error;
  }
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
    const result = option(subject);
    // The caller refuses a promise, whose rejection would then end the process.
    if (types.isPromise(result)) result.catch(() => {});
    return result;
  } catch (cause) {
    throw new TypeError(`the ${name} function threw: ${messageOf(cause)}`, { cause });
  }
}
