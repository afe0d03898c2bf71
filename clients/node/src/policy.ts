// Checking options, and putting them in the form that the rest of the package uses.
//
// Fill options are checked here although the server checks them too: it would refuse them only
// after the load, and every call would then reach the origin.

import { inspect, types } from "node:util";
import { type Codec, json } from "./codec.js";
import { LONGEST, lifetime, milliseconds } from "./durations.js";
import { logTo, onceTo, reporter } from "./events.js";
import type { Guard, InvalidateOptions, Item, Limit, Options, Settings } from "./options.js";

/** Milliseconds, or a share of the ttl. */
export type Jitter = number | `${number}%`;

/** A call's options. Times are in milliseconds, and `Infinity` is for ever. */
export type Policy = ReturnType<typeof policyOf>;

/** A checked `tags` option. */
export type Tagging = readonly string[] | ((value: unknown, key: string) => unknown);

/** How a key is invalidated. Zero means no stale window, and no hold. */
export interface Invalidation {
  stale: number;
  hold: number;
  /** Only if the key still holds exactly this. */
  ifHolds?: Buffer;
}

export const DEFAULT_TIMEOUT = 30_000;

export const LONGEST_LEASE = { ms: 600_000, text: "10m" };

const MOST_TAGS = 1024;
export const NO_TAGS: readonly string[] = [];

export type Names = ReadonlySet<keyof Options>;

export const GET_OPTIONS: Names = new Set(["fresh", "timeout", "codec", "signal"] as const);
export const SET_OPTIONS: Names = new Set([
  ...(["ttl", "jitter", "stale", "staleIfError", "delta"] as const),
  ...(["nullTtl", "nullJitter", "codec", "tags"] as const),
]);
const LOAD_OPTIONS: Names = new Set([
  ...GET_OPTIONS,
  ...SET_OPTIONS,
  ...(["background", "missing", "storeIf", "lease", "backoff", "passTtl"] as const),
  ...(["beta", "limit", "autorelease", "guard"] as const),
]);

/** The tags of `defaults` must have been checked, as `configOf` does. */
export function policyOf(defaults: Options, options: Options, names = LOAD_OPTIONS) {
  // Adding to a copy that was made by spreading is many times slower.
  const given: Options = Object.assign({}, defaults);
  if (typeof options !== "object") throw mustBe("the options", "an object", options);
  for (const name in options) {
    if (!names.has(name as keyof Options)) throw new TypeError(`unknown option "${name}"`);
    const value = options[name as keyof Options];
    if (value !== undefined) (given as Record<string, unknown>)[name] = value;
  }
  const { ttl, delta, nullTtl, lease, backoff, passTtl, timeout, beta } = given;

  const stale = lifetime("stale", given.stale ?? 0);
  const kept = lifetime("staleIfError", given.staleIfError ?? 0);
  // The server tells a value's age only by the time that it has left, so both windows must end.
  const ifError = stale > 0 ? Math.min(kept, LONGEST.ms) : kept;
  const fresh = flag("fresh", given.fresh ?? false);
  if (beta != null && !(Number.isFinite(beta) && beta >= 0)) {
    throw new RangeError(`beta must be a finite number from 0, not ${inspect(beta)}`);
  }

  const shieldTags = (defaults.tags ?? NO_TAGS) as Tagging;
  const tags = tagsOf(options?.tags);
  if (typeof shieldTags !== "function" && typeof tags !== "function") {
    if (shieldTags.length + tags.length > MOST_TAGS) tagList("tags", [...shieldTags, ...tags]);
  }

  return {
    ttl:
      ttl == null
        ? undefined
        : typeof ttl === "function"
          ? synchronous("ttl", ttl)
          : lifetime("ttl", ttl, 1),
    jitter: jitterOf("jitter", given.jitter),
    /** How long a value is kept past its freshness. */
    stale: Math.max(stale, ifError),
    /** The last part of that time, in which the value is served only if it can't be reloaded. */
    reserve: ifError > stale ? ifError - stale : 0,
    /** Whether a call that fails looks for a stale value. */
    fallback: ifError > 0 && !fresh,
    fresh: fresh || (ifError > 0 && stale === 0),
    delta: delta == null ? undefined : milliseconds("delta", delta),
    nullTtl: nullTtl == null ? undefined : milliseconds("nullTtl", nullTtl, 1),
    nullJitter: jitterOf("nullJitter", given.nullJitter),
    /** How long a caller waits for a background reload. Without it, reloads run inside the call. */
    background: backgroundOf(given.background),
    missing: missingOf(given.missing),
    storeIf: synchronous("storeIf", callback("storeIf", given.storeIf)),
    lease: lease == null ? undefined : milliseconds("lease", lease, 1, LONGEST_LEASE),
    backoff: backoff == null ? 1000 : milliseconds("backoff", backoff, 0, LONGEST_LEASE),
    passTtl: passTtl == null ? 10_000 : milliseconds("passTtl", passTtl, 1, LONGEST_LEASE),
    timeout: timeout == null ? DEFAULT_TIMEOUT : milliseconds("timeout", timeout, 1),
    beta: beta ?? undefined,
    limit: limitOf(given.limit),
    autorelease: flag("autorelease", given.autorelease ?? true),
    guard: guardOf(given.guard),
    codec: codecOf(given.codec),
    tags,
    /** Every entry gets these too. They are joined to the call's only when it is stored. */
    shieldTags,
  };
}

/** For the calls that store values. */
export function withTtl(policy: Policy): Policy {
  if (policy.ttl !== undefined) return policy;
  throw new TypeError("ttl is required, on the call or on the shield");
}

export function invalidationOf(options: InvalidateOptions): Invalidation {
  if (typeof options !== "object") throw mustBe("the options", "an object", options);
  const { stale, hold, ...rest } = options;
  refuseUnknown(rest);
  return { stale: lifetime("stale", stale ?? 0), hold: milliseconds("hold", hold ?? 0) };
}

export type Config = ReturnType<typeof configOf>;

export function configOf(settings: Settings) {
  const {
    prefix = "",
    bridge = false,
    waitConnections = 1,
    backgroundLoads = 16,
    directLoads = 8,
    pendingInvalidations = 10_000,
    redisTimeout = "2s",
    breakerFailures = 3,
    breakerCooldown = "2s",
    localSize = 0,
    localTtl = "1s",
    localDecoded = false,
    aroundBackground,
    onEvent,
    onEnd,
    observer,
    logger = console,
    ...defaults
  } = settings;
  // A bad default fails here rather than in the first call.
  defaults.tags = policyOf({}, defaults).tags as Options["tags"];
  if (typeof prefix !== "string") throw mustBe("prefix", "a string", prefix);
  if (typeof logger?.warn !== "function") throw mustBe("logger", "an object with warn()", logger);
  if (observer != null && [observer.event, observer.begin].some((f) => typeof f !== "function")) {
    throw mustBe("observer", "an object with event() and begin()", observer);
  }
  if (flag("localDecoded", localDecoded) && localSize === 0) {
    throw new TypeError("localDecoded needs localSize, which turns the local tier on");
  }
  if (localSize > 0 && waitConnections === 0) {
    throw new TypeError("localSize needs the inbox, which waitConnections: 0 turns off");
  }
  const log = logTo(logger);
  return {
    prefix,
    bridge: flag("bridge", bridge),
    waitConnections: count("waitConnections", waitConnections, 0),
    backgroundLoads: count("backgroundLoads", backgroundLoads, 1),
    directLoads: count("directLoads", directLoads, 1),
    pendingInvalidations: count("pendingInvalidations", pendingInvalidations, 0),
    redisTimeout: milliseconds("redisTimeout", redisTimeout, 1),
    breakerFailures: count("breakerFailures", breakerFailures, 1),
    breakerCooldown: milliseconds("breakerCooldown", breakerCooldown, 1),
    localSize: count("localSize", localSize, 0),
    localTtl: milliseconds("localTtl", localTtl, 1),
    localDecoded,
    aroundBackground: callback("aroundBackground", aroundBackground),
    report: reporter(callback("onEvent", onEvent), observer, log),
    reports: Boolean(onEvent || observer),
    onEnd: callback("onEnd", onEnd),
    observer,
    log,
    logOnce: onceTo(log),
    defaults,
  };
}

export function mustBe(name: string, what: string, value: unknown): TypeError {
  return new TypeError(`${name} must be ${what}, not ${inspect(value)}`);
}

export function count(name: string, value: number, least: number): number {
  if (Number.isSafeInteger(value) && value >= least) return value;
  throw new RangeError(`${name} must be a whole number from ${least}, not ${inspect(value)}`);
}

export function flag(name: string, value: unknown): boolean {
  if (typeof value === "boolean") return value;
  throw mustBe(name, "true or false", value);
}

export function refuseUnknown(rest: object): void {
  for (const name in rest) throw new TypeError(`unknown option "${name}"`);
}

export function checked(key: string, what = "a key"): string {
  if (typeof key !== "string") throw mustBe(what, "a string", key);
  // UTF-8 has one replacement for them all, so different keys would meet.
  if (!key.isWellFormed()) throw mustBe(what, "free of lone surrogates", key);
  return key;
}

/** Each key, or each tag, once. */
export function checkedKeys(keys: Iterable<string>, noun: "key" | "tag" = "key"): string[] {
  if (typeof keys === "string") {
    throw new TypeError(`${noun}s must be a collection of ${noun}s, not one string`);
  }
  if (!keys?.[Symbol.iterator]) throw mustBe(`${noun}s`, `a collection of ${noun}s`, keys);
  const what = `a ${noun}`;
  return [...new Set(keys)].map((key) => checked(key, what));
}

/** The tags of one entry, each once. */
export function tagList(name: string, value: unknown): readonly string[] {
  if (typeof value === "string") {
    throw new TypeError(`${name} must be an array of tags, not one string`);
  }
  if (!(Symbol.iterator in Object(value))) throw mustBe(name, "an array of strings", value);
  const tags = checkedKeys(value as Iterable<string>, "tag");
  if (tags.length <= MOST_TAGS) return tags;
  throw new RangeError(`an entry can have at most ${MOST_TAGS} tags, not ${tags.length}`);
}

function tagsOf(tags: Options["tags"]): Tagging {
  if (tags == null) return NO_TAGS;
  return typeof tags === "function" ? synchronous("tags", tags) : tagList("tags", tags);
}

export function itemArg(item: Item): string | Buffer {
  if (typeof item === "string" || Buffer.isBuffer(item)) return item;
  if (typeof item === "number" || typeof item === "bigint") return String(item);
  throw mustBe("an item", "a string, a number or a Buffer", item);
}

export function guardedItem(guard: Guard, key: string): string | Buffer {
  return itemArg(typeof guard.item === "function" ? guard.item(key) : guard.item);
}

function callback<F>(name: string, value: F | null | undefined): F | undefined {
  if (value == null || typeof value === "function") return value ?? undefined;
  throw mustBe(name, "a function", value);
}

function synchronous<F>(name: string, option: F): F {
  if (option && types.isAsyncFunction(option))
    throw new TypeError(`the ${name} function must not be async`);
  return option;
}

function jitterOf(name: string, value: unknown): Jitter | undefined {
  if (value == null) return undefined;
  const share = typeof value === "string" && /^\d+(\.\d+)?%$/.test(value);
  return share ? (value as Jitter) : milliseconds(name, value);
}

function backgroundOf(value: Options["background"]): number | undefined {
  if (value == null || value === false) return undefined;
  return value === true ? 0 : milliseconds("background", value);
}

type Test = (error: unknown) => unknown;

const isErrorClass = (value: unknown): value is ErrorConstructor =>
  value === Error || (typeof value === "function" && value.prototype instanceof Error);

export function missingOf(value: Options["missing"]): Test | undefined {
  if (value == null) return undefined;
  if (typeof value === "function" && !isErrorClass(value)) return value as Test;
  const classes: unknown[] = [value].flat();
  if (classes.every(isErrorClass)) return (error) => classes.some((each) => error instanceof each);
  throw mustBe("missing", "an error class, an array of them, or a function of the error", value);
}

function limitOf(limit: Options["limit"]): Limit | undefined {
  if (!limit) return undefined;
  if (typeof limit.name !== "string") throw mustBe("limit.name", "a string", limit.name);
  return { name: limit.name, loads: count("limit.loads", limit.loads, 1) };
}

function guardOf(guard: Options["guard"]): Guard | undefined {
  if (!guard) return undefined;
  const { filter, item } = guard;
  if (typeof filter !== "string") throw mustBe("guard.filter", "a string", filter);
  if (typeof item !== "function") itemArg(item);
  return { filter, item };
}

function codecOf(codec: Options["codec"]): Codec {
  if (codec == null) return json;
  if (typeof codec.encode === "function" && typeof codec.decode === "function") return codec;
  throw mustBe("codec", "an object with encode() and decode()", codec);
}
