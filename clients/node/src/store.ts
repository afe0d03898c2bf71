// The seam between the read loop and whatever holds the values: Redis, or the fake for tests.

import type { Call, Keys, Keyspace, Replies, Reply, ReplySink } from "./call.js";
import type { Invalidation, Policy } from "./policy.js";

export interface Clock {
  /** Milliseconds since some fixed moment. */
  now(): number;
}

/** What is stored: a value, which is never empty text, with its ttl in milliseconds, or a negative entry. */
export type Entry = ({ data: Buffer | string; ttl: number } | { data: null }) & {
  tags: readonly string[];
};

/** Why a lease ends unfilled: its load failed, or the result can't be cached. */
export type Ending = "backoff" | "pass";

/** A filter's build. Times are in milliseconds. */
export interface Build {
  capacity: number;
  errorRate: number;
  /** The age at which a trusted filter is built again. */
  every: number;
  timeout: number;
}

/**
 * Keys, tags and filter names have no prefix here. A read puts the token that it gets in
 * `call.grants`, and `fill` and `release` take it out. Unless it says otherwise, a method throws
 * `UnavailableError` in an outage.
 */
export abstract class Store implements Keyspace {
  /** The time by which values expire. */
  abstract readonly clock: Clock;
  abstract readonly client: object;
  abstract readonly prefix: string;

  /** Sets each key's reply: its value, or the lease to load it. Only a refresh throws in an outage. */
  abstract read(call: Call, keys: Keys, replies: ReplySink): Promise<unknown> | undefined;
  /** The answers that have come for the call's `pending` keys. It waits up to `ms` for one. */
  abstract wait(call: Call, ms: number): Promise<Replies>;
  /** Ends the call's waits. If it goes on, their answer is to read again. */
  abstract withdraw(call: Call): void;
  /** A read that takes no lease. `down` in an outage. */
  abstract get(call: Call, key: string, fresh: boolean): Promise<Reply>;

  /** Makes the call's leases end `ms` from now. Never throws. */
  abstract extend(call: Call, ms: number): void;
  /** Stores under the call's lease. Never throws. */
  abstract fill(call: Call, key: string, entry: Entry): Promise<void>;
  /** Gives leases up, by default all the call's. Never throws. */
  abstract release(call: Call, keys?: string[], ending?: Ending): Promise<void>;

  /** Stores with no lease. */
  abstract set(key: string, entry: Entry, policy: Policy): Promise<void>;
  /** True if the key existed. */
  abstract invalidate(key: string, how: Invalidation): Promise<boolean>;
  /**
   * Ends the local copies of those entries too. If it throws, `reached` has the primaries that it did
   * reach, as `primaryOf` names them.
   */
  abstract invalidateTags(tags: Keys, how: Invalidation, reached: Set<string>): Promise<void>;
  /** Keys that agree on this become unavailable together. */
  abstract primaryOf(key: string): string;

  /** The missed keys that the call's guard rules out. None in an outage. */
  abstract rejected(call: Call, keys: string[]): Promise<string[]>;
  abstract addToFilter(name: string, items: (string | Buffer)[]): Promise<void>;
  /** The build's token, or `null` if none is due or another is under way. */
  abstract beginFilter(name: string, build: Build): Promise<Buffer | null>;
  /** False if the build is void. */
  abstract commitFilter(name: string, token: Buffer): Promise<boolean>;
  /** Never throws. */
  abstract abortFilter(name: string, token: Buffer): Promise<void>;

  abstract close(): void;
}
