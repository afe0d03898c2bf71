// Options as users write them, checked and turned into command arguments.
//
// Fill options are checked here although the server checks them too: it would refuse them only
// after the load, and every call would then reach the origin.

import { inspect } from "node:util";
import { type Codec, json } from "./codec.js";
import type { ShieldEvent } from "./events.js";

/** A number with a unit: "250ms", "30s", "1.5m", "2h", "7d". Only zero needs none. */
export type Duration = `${number}${"ms" | "s" | "m" | "h" | "d"}` | 0;

export type Item = string | number | bigint | Buffer;

/** At most `loads` loads run at once under `name`, on each primary. */
export interface Limit {
  name: string;
  loads: number;
}

/** Load only if `filter` may hold `item`, which can be a function of the key. */
export interface Guard {
  filter: string;
  item: Item | ((key: string) => Item);
}

/** The options of one call. `null` turns a shield's default off. */
export interface Options<T = unknown> {
  /** How long the value is fresh. Required, here or on the shield. */
  ttl?: Duration | "forever";
  /** The most that is added to `ttl` at random. */
  jitter?: Duration | `${number}%` | null;
  /** How long an expired value is still served while it reloads in the background. */
  stale?: Duration | "forever" | null;
  /** The load time that early refresh assumes, instead of the measured one. */
  delta?: Duration | null;
  /** How long "doesn't exist" is remembered. */
  nullTtl?: Duration | null;
  nullJitter?: Duration | `${number}%` | null;
  lease?: Duration | null;
  /** How long a failed load keeps others from trying. */
  backoff?: Duration | null;
  /** The deadline of the whole call. */
  timeout?: Duration | null;
  /** Never take a stale value. */
  fresh?: boolean;
  /** The eagerness of early refresh; 1 is usual. */
  beta?: number | null;
  limit?: Limit | null;
  /** Release the lease when its connection closes. */
  autorelease?: boolean;
  guard?: Guard | null;
  codec?: Codec<T> | null;
  /** Aborting rejects the call and releases its lease. */
  signal?: AbortSignal;
}

/** The options of a shield. Those of a call are the defaults of its calls. */
export interface Settings extends Omit<Options, "signal"> {
  waitConnections?: number;
  backgroundLoads?: number;
  directLoads?: number;
  redisTimeout?: Duration;
  breakerFailures?: number;
  breakerCooldown?: Duration;
  localSize?: number;
  localTtl?: Duration;
  onEvent?: (event: ShieldEvent) => void;
}

/** A call's options as the arguments of its commands. Times are in milliseconds. */
export interface Policy {
  read: string[];
  fill: string[];
  fillNull: string[];
  lease: number | undefined;
  backoff: number;
  timeout: number;
  guard: Guard | undefined;
  codec: Codec;
}

export const DEFAULT_TIMEOUT = 30_000;

const UNITS: Record<string, number> = { ms: 1, s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000 };
const LONGEST = { ms: 3650 * 86_400_000, text: "3650d" };
const LONGEST_LEASE = { ms: 600_000, text: "10m" };
const NAMES = new Set<string>([
  ...["ttl", "jitter", "stale", "delta", "nullTtl", "nullJitter", "lease", "backoff", "timeout"],
  ...["fresh", "beta", "limit", "autorelease", "guard", "codec", "signal"],
]);

export function milliseconds(name: string, value: unknown, least = 0, most = LONGEST): number {
  const match = typeof value === "string" && /^(\d+(?:\.\d+)?)(ms|s|m|h|d)$/.exec(value);
  if (!match && value !== 0) {
    throw new RangeError(`${name} needs a unit, as in "250ms" or "30s", not ${inspect(value)}`);
  }
  const ms = match ? Number(match[1]) * (UNITS[match[2] as string] as number) : 0;
  if (ms < least || ms > most.ms) {
    throw new RangeError(`${name} must be from ${least}ms to ${most.text}, not ${inspect(value)}`);
  }
  return Math.round(ms);
}

export function count(name: string, value: number, least: number): number {
  if (Number.isSafeInteger(value) && value >= least) return value;
  throw new RangeError(`${name} must be a whole number from ${least}, not ${inspect(value)}`);
}

export function span(name: string, value: unknown, least = 0): string {
  return `${milliseconds(name, value, least)}ms`;
}

export function refuseUnknown(rest: object): void {
  for (const name in rest) throw new TypeError(`unknown option "${name}"`);
}

export function life(name: string, value: unknown, least: number): string {
  return value === "forever" ? "FOREVER" : span(name, value, least);
}

function jitter(name: string, value: unknown): string {
  return typeof value === "string" && /^\d+(\.\d+)?%$/.test(value) ? value : span(name, value);
}

export function policyOf(defaults: Options, options: Options): Policy {
  const given: Options = { ...defaults };
  for (const name in options) {
    if (!NAMES.has(name)) throw new TypeError(`unknown option "${name}"`);
    const value = options[name as keyof Options];
    if (value !== undefined) (given as Record<string, unknown>)[name] = value;
  }
  if (given.ttl == null) throw new TypeError("ttl is required, on the call or on the shield");

  const read = given.autorelease === false ? [] : ["AUTORELEASE"];
  const lease =
    given.lease == null ? undefined : milliseconds("lease", given.lease, 1, LONGEST_LEASE);
  if (lease) read.push("LEASE", `${lease}ms`);
  if (given.fresh) read.push("FRESH");
  if (given.beta != null) {
    if (!Number.isFinite(given.beta) || given.beta < 0) {
      throw new RangeError(`beta must be a finite number from 0, not ${inspect(given.beta)}`);
    }
    read.push("BETA", String(given.beta));
  }
  if (given.limit) {
    const { name, loads } = given.limit;
    if (typeof name !== "string") throw new TypeError("limit.name must be a string");
    read.push("LIMIT", name, String(count("limit.loads", loads, 1)));
  }

  const fill = [life("ttl", given.ttl, 1)];
  if (given.jitter != null) fill.push("JITTER", jitter("jitter", given.jitter));
  if (given.stale != null) fill.push("STALE", life("stale", given.stale, 0));
  if (given.delta != null) fill.push("DELTA", span("delta", given.delta));
  const fillNull = given.nullTtl == null ? [] : [span("nullTtl", given.nullTtl, 1)];
  if (given.nullJitter != null) fillNull.push("JITTER", jitter("nullJitter", given.nullJitter));

  return {
    read,
    fill,
    fillNull,
    lease,
    backoff:
      given.backoff == null ? 1000 : milliseconds("backoff", given.backoff, 0, LONGEST_LEASE),
    timeout: given.timeout == null ? DEFAULT_TIMEOUT : milliseconds("timeout", given.timeout, 1),
    guard: given.guard ?? undefined,
    codec: given.codec ?? json,
  };
}

export type Config = ReturnType<typeof configOf>;

export function configOf(settings: Settings) {
  const {
    waitConnections = 4,
    backgroundLoads = 16,
    directLoads = 8,
    redisTimeout = "2s",
    breakerFailures = 3,
    breakerCooldown = "2s",
    localSize = 0,
    localTtl = "1s",
    onEvent,
    ...defaults
  } = settings;
  // A bad default fails here rather than in the first call.
  policyOf({ ttl: "1s" }, defaults);
  return {
    waitConnections: count("waitConnections", waitConnections, 0),
    backgroundLoads: count("backgroundLoads", backgroundLoads, 1),
    directLoads: count("directLoads", directLoads, 1),
    redisTimeout: milliseconds("redisTimeout", redisTimeout, 1),
    breakerFailures: count("breakerFailures", breakerFailures, 1),
    breakerCooldown: milliseconds("breakerCooldown", breakerCooldown, 1),
    localSize: count("localSize", localSize, 0),
    localTtl: milliseconds("localTtl", localTtl, 1),
    onEvent,
    defaults,
  };
}

export function checked(key: string): string {
  if (typeof key === "string") return key;
  throw new TypeError(`a key must be a string, not ${inspect(key)}`);
}

export function itemArg(item: Item): string | Buffer {
  if (typeof item === "string" || Buffer.isBuffer(item)) return item;
  if (typeof item === "number" || typeof item === "bigint") return String(item);
  throw new TypeError(`an item must be a string, a number or a Buffer, not ${inspect(item)}`);
}

export function guardedItem(guard: Guard, key: string): string | Buffer {
  return itemArg(typeof guard.item === "function" ? guard.item(key) : guard.item);
}
