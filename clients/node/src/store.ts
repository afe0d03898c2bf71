// The seam between the read loop and whatever holds the values: Redis, or the fake for tests.

import type { Call, Reply } from "./call.js";
import type { Invalidation, Policy } from "./policy.js";

export interface Clock {
  /** Milliseconds since some fixed moment. */
  now(): number;
}

/** What is stored: a value with its ttl in milliseconds, or a negative entry. */
export type Entry = { data: Buffer; ttl: number } | { data: null };

export interface FilterShape {
  capacity: number;
  errorRate: number;
}

/**
 * Keys and filter names have no prefix here. A read puts the token that it gets in `call.grants`, and
 * `fill` and `release` take it out. Unless it says otherwise, a method throws `UnavailableError` in
 * an outage.
 */
export abstract class Store {
  /** The time by which values expire. */
  abstract readonly clock: Clock;
  /** Two stores with one client and one prefix hold the same keys. */
  abstract readonly client: object;
  abstract readonly prefix: string;

  /** The key's value, or the lease to load it. `down` in an outage. */
  abstract read(call: Call, key: string): Promise<Reply>;
  /** As `read`, for each key. */
  abstract readMany(call: Call, keys: string[]): Promise<Map<string, Reply>>;
  /** The first reply after `last` that needs no more waiting. `down` in an outage. */
  abstract wait(call: Call, key: string, last: Reply): Promise<Reply>;
  /** A read that takes no lease. `down` in an outage. */
  abstract get(call: Call, key: string, fresh: boolean): Promise<Reply>;
  /** A read that takes the lease even on a fresh value, if nobody has it. */
  abstract seize(call: Call, key: string): Promise<Reply>;

  /** Keeps the keys' leases alive until the function that it returns is called. */
  abstract keep(call: Call, keys: string[]): () => void;
  /** Frees whatever the call's leases occupy, because their load may never end. */
  abstract detach(call: Call): void;
  /** Stores under the call's lease what a load that began at that tick found. Never throws. */
  abstract fill(call: Call, key: string, entry: Entry, began: number): Promise<void>;
  /** Gives leases up, by default all the call's. A backoff reports a failure. Never throws. */
  abstract release(call: Call, keys?: string[], backoff?: number): Promise<void>;

  /** Stores with no lease. */
  abstract set(key: string, entry: Entry, policy: Policy): Promise<void>;
  /** True if the key existed. */
  abstract invalidate(key: string, how: Invalidation): Promise<boolean>;
  /** Invalidates the key only if it still holds exactly `data`. */
  abstract discard(key: string, data: Buffer): Promise<void>;
  /** Keys that agree on this become unavailable together. */
  abstract primaryOf(key: string): string;

  /** The missed keys that the call's guard rules out. None in an outage. */
  abstract rejected(call: Call, keys: string[]): Promise<string[]>;
  abstract addToFilter(name: string, items: (string | Buffer)[]): Promise<void>;
  /** Returns the build's token. */
  abstract beginFilter(name: string, shape: FilterShape, timeout: number): Promise<Buffer>;
  /** False if the build is void. */
  abstract commitFilter(name: string, token: Buffer): Promise<boolean>;
  abstract isTrusted(name: string): Promise<boolean>;

  abstract close(): void;
}
