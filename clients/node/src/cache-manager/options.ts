// cache-manager's options, beside the shield's.

import { LONGEST } from "../durations.js";
import type { RedisClient } from "../link.js";
import type { Options, Settings } from "../options.js";
import { mustBe } from "../policy.js";

/** The values' format holds their exact expiry. */
type Fixed = "codec" | "jitter";

export interface CacheSettings extends Omit<Settings, Fixed | "ttl" | "tags" | "storeIf"> {
  /** An ioredis client, or a connected node-redis one. `disconnect` closes it. */
  client: RedisClient;
  /** In milliseconds. Without one, or with 0, values never expire. */
  ttl?: number;
  /** A `wrap` that finds fewer milliseconds left reloads the value in the background. */
  refreshThreshold?: number;
  /** Writes return before Redis has answered, and only their events tell of a failure. */
  nonBlocking?: boolean;
  cacheId?: string;
}

export type Milliseconds<T> = number | ((value: T) => number);

export interface WrapOptions<T = unknown> extends Omit<Options<T>, Fixed | "ttl"> {
  ttl?: Milliseconds<T>;
  refreshThreshold?: Milliseconds<T>;
  /** Return `{ value, expires }`. */
  raw?: boolean;
}

export interface Item<T = unknown> {
  key: string;
  value: T;
  ttl?: number;
}

type Listener<Data> = (data: Data & { error?: unknown }) => void;

export interface Events {
  get: Listener<{ key: string; value?: unknown; store?: string }>;
  mget: Listener<{ keys: string[]; values?: unknown[] }>;
  ttl: Listener<{ key: string; value?: unknown }>;
  set: Listener<{ key: string; value: unknown; store?: string }>;
  mset: Listener<{ list: Item[] }>;
  del: Listener<{ key: string }>;
  mdel: Listener<{ keys: string[] }>;
  clear: (error?: unknown) => void;
  refresh: Listener<{ key: string; value: unknown }>;
}

const IN_CALLS = {
  codec: "values are stored in Keyv's format",
  jitter: "a value expires exactly at its ttl",
};
const IN_SETTINGS = {
  ...IN_CALLS,
  stores: "give a Redis client as client, and localSize for a tier in memory",
  refreshAllStores: "there is one store",
  namespace: "give the text that Keyv put before your keys as prefix",
  tags: "give it to wrap",
  storeIf: "give it to wrap",
};

function refuse(options: object, reasons: Record<string, string>): void {
  for (const name in options) {
    if (Object.hasOwn(reasons, name)) {
      throw new TypeError(`"${name}" is not an option of this cache: ${reasons[name]}`);
    }
  }
}

export const refuseFixed = (options: object) => refuse(options, IN_CALLS);

export function checkSettings(settings: CacheSettings): void {
  if (typeof settings !== "object") throw mustBe("the settings", "an object", settings);
  refuse(settings, IN_SETTINGS);
  if (typeof settings.client !== "object") {
    throw new TypeError("client must be an ioredis or node-redis client");
  }
  for (const name of ["ttl", "refreshThreshold"] as const) {
    const ms = span(name, settings[name] ?? 0);
    if (ms < 0) throw mustBe(name, "a number of milliseconds from 0", ms);
  }
}

/** Whole milliseconds. */
export function span(name: string, value: unknown): number {
  if (typeof value !== "number" || Number.isNaN(value)) {
    throw mustBe(name, "a number of milliseconds", value);
  }
  return Math.sign(value) * Math.min(Math.ceil(Math.abs(value)), LONGEST.ms);
}
