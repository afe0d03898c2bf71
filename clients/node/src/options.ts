// Options as users write them.

import type { Codec } from "./codec.js";
import type { Duration, Forever } from "./durations.js";
import type { EndEvent, Logger, Observer, ShieldEvent } from "./events.js";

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

export type ErrorClass = abstract new (...args: never[]) => Error;

/** The loader's errors that mean "doesn't exist". */
export type Missing = ErrorClass | readonly ErrorClass[] | ((error: unknown) => boolean);

/** Runs a background load, and settles after it. */
export type Around = (load: () => Promise<unknown>) => Promise<unknown>;

/** A function of the loaded value. As a method, a shield's default can name the type it expects. */
export type OfValue<T, Result> = { of(value: T): Result }["of"];

export type Tags = Iterable<string> & object;

export type TagsOf<T> = { of(value: T, key: string): Tags }["of"];

export interface GetOptions {
  /** Never take a stale value. */
  fresh?: boolean;
  /** The deadline of the whole call. */
  timeout?: Duration | null;
  codec?: Codec | null;
  /**
   * Aborting rejects the call and releases its lease. Under a `limit`, a loader that never took its
   * signal keeps the lease until it settles, and its value is stored.
   */
  signal?: AbortSignal;
}

export interface SetOptions<T = unknown> {
  /** How long the value is fresh. Required, here or on the shield. */
  ttl?: Duration | Forever | OfValue<T, Duration | Forever>;
  /** The most that is added to `ttl` at random. */
  jitter?: Duration | `${number}%` | null;
  /** How long an expired value is still served while one caller reloads it. */
  stale?: Duration | Forever | null;
  /** How long an expired value is kept, to be served only when it can't be reloaded. */
  staleIfError?: Duration | Forever | null;
  /** The load time that early refresh assumes, instead of the measured one. */
  delta?: Duration | null;
  /** How long "doesn't exist" is remembered. */
  nullTtl?: Duration | null;
  nullJitter?: Duration | `${number}%` | null;
  /**
   * Names by which `invalidateTags` ends the entry, at most 1,024. A function gets the value and the
   * key. It is asked about `null` too, and if it throws on that, the absence is not cached.
   * A call's tags add to the shield's.
   */
  tags?: Tags | TagsOf<T> | null;
  codec?: Codec | null;
}

/** The options of one call. `null` turns a shield's default off. */
export interface Options<T = unknown> extends GetOptions, SetOptions<T> {
  /**
   * Reload a stale value after the call has returned it, rather than inside the call. A duration waits
   * that long for the new value first.
   */
  background?: boolean | Duration | null;
  missing?: Missing | null;
  /** A value for which this is false is returned and not stored. */
  storeIf?: OfValue<T, boolean> | null;
  /** How long, after a result that wasn't stored, callers load side by side without waiting. */
  passTtl?: Duration | null;
  /** How long a frozen process keeps its leases. Without an inbox, how long a lease lasts. */
  lease?: Duration | null;
  /** How long a failed load keeps others from trying. */
  backoff?: Duration | null;
  /** The eagerness of early refresh; 1 is usual. */
  beta?: number | null;
  limit?: Limit | null;
  /** Without an inbox, release the lease when its connection closes. */
  autorelease?: boolean;
  guard?: Guard | null;
}

export interface InvalidateOptions {
  /** How long the value stays servable as stale, instead of being dropped. */
  stale?: Duration | Forever;
  /** Whatever is stored within this time is dropped when it ends. */
  hold?: Duration;
}

/** The options of a shield. Those of a call are the defaults of its calls. */
export interface Settings extends Omit<Options, "signal"> {
  /** Goes before keys, tags and filter names on the server. */
  prefix?: string;
  /**
   * For a rollout beside instances that still use `GET`: only plain strings are written, and no lease
   * is taken. Absences and tagged values are not stored.
   */
  bridge?: boolean;
  /** 0 means no inbox, so that waiters poll. Any other number means one for each primary. */
  waitConnections?: number;
  backgroundLoads?: number;
  directLoads?: number;
  /** The most keys and tags whose failed invalidations are kept to be retried. */
  pendingInvalidations?: number;
  redisTimeout?: Duration;
  breakerFailures?: number;
  breakerCooldown?: Duration;
  /** How many keys the local tier keeps in this process. It is off by default. */
  localSize?: number;
  /** The longest that a local copy can outlive its invalidation, when the link to Redis is dead. */
  localTtl?: Duration;
  /** Every local hit on a key returns the same decoded object, which callers must not change. */
  localDecoded?: boolean;
  /** Called in the caller's context when a background load starts. Its result runs that load. */
  aroundBackground?: () => Around;
  onEvent?: (event: ShieldEvent) => void;
  /** Told when each load and wait is over, and how long it took. */
  onEnd?: (event: EndEvent) => void;
  /** Makes spans and metrics, as `OpenTelemetry` from `cacheshield/opentelemetry` does. */
  observer?: Observer;
  /** Where outages, and failures that no caller sees, are logged. `console` by default. */
  logger?: Logger;
}
