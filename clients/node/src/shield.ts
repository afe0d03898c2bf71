// The public class.

import { performance } from "node:perf_hooks";
import { type Cached, type Calls, cached, type Template } from "./cached.js";
import { type AnyLoader, Call, type LoadContext, type Replies, type Reply } from "./call.js";
import { encode, entryOf } from "./entries.js";
import { LimitFullError, originFailed, quoted } from "./errors.js";
import {
  Filters,
  type Items,
  type KeepOptions,
  type RebuildOptions,
  type Scan,
} from "./filters.js";
import { driverOf, type RedisClient } from "./link.js";
import { Loading } from "./loading.js";
import { LocalTier } from "./local/tier.js";
import type {
  GetOptions,
  InvalidateOptions,
  Options,
  SetOptions,
  Settings,
  TagsOf,
} from "./options.js";
import { Pending } from "./pending/queue.js";
import { Policies } from "./policies.js";
import {
  type Config,
  checked,
  checkedKeys,
  configOf,
  GET_OPTIONS,
  invalidationOf,
  mustBe,
  type Policy,
  policyOf,
  SET_OPTIONS,
  withTtl,
} from "./policy.js";
import { Reading } from "./reading.js";
import { BridgeStore } from "./redis/bridge.js";
import { RedisStore } from "./redis/store.js";
import type { Chosen, Hit, Result, Storable, Traits } from "./results.js";
import { Store } from "./store.js";
import { warnOfTemplates } from "./tags.js";
import { Writing } from "./writing.js";

type Maybe<T> = T | null | undefined;

/** Returns the value, or `null` or `undefined` if it doesn't exist. */
export type Loader<T> = (context: LoadContext) => Maybe<T> | PromiseLike<Maybe<T>>;

type Found<T> = ReadonlyMap<string, Maybe<T>> | Record<string, Maybe<T>>;

/** Returns the values by key, and omits the keys that don't exist. */
export type BatchLoader<T> = (
  keys: string[],
  context: LoadContext,
) => Found<T> | PromiseLike<Found<T>>;

/**
 * Cached loads on an ioredis or node-redis client. Make one for each client.
 *
 * The type parameters are inferred from the settings `codec`, `missing` and `guard`.
 */
export class Shield<SC = unknown, SM = unknown, SG = unknown> {
  readonly #config: Config;
  readonly #loadPolicies: Policies;
  readonly #getPolicies: Policies;
  readonly #store: Store;
  readonly #local: LocalTier | undefined;
  readonly #loading: Loading;
  readonly #pending: Pending;
  readonly #writing: Writing;
  readonly #reading: Reading;
  readonly #filters: Filters;

  constructor(client: RedisClient | Store, settings: Settings & Traits<SC, SM, SG> = {}) {
    const config = configOf(settings);
    const clock = client instanceof Store ? client.clock : performance;
    const local = config.localSize ? new LocalTier(config, clock) : undefined;
    const Remote = config.bridge ? BridgeStore : RedisStore;
    const store = client instanceof Store ? client : new Remote(driverOf(client), config, local);
    this.#config = config;
    this.#loadPolicies = new Policies(config.defaults);
    this.#getPolicies = new Policies(config.defaults, GET_OPTIONS);
    this.#store = store;
    this.#local = local;
    this.#loading = new Loading(store, local, config);
    this.#pending = new Pending(store, local, config);
    this.#writing = new Writing(store, local, this.#pending);
    this.#reading = new Reading(store, this.#loading, this.#pending, local, config);
    this.#filters = new Filters(store, config);
  }

  /** The key's value, loaded by one caller in the fleet if it isn't cached. */
  getOrLoad<T extends Storable<Chosen<C, SC>>, C = unknown, M = unknown, G = unknown>(
    key: string,
    loader: (context: LoadContext) => T | PromiseLike<T>,
    options?: Options<NoInfer<NonNullable<T>>> & Traits<C, M, G>,
  ): Promise<Result<T, Chosen<C, SC>, Chosen<M, SM>, Chosen<G, SG>>>;
  getOrLoad(key: string, loader: Loader<unknown>, options: Options = {}): Promise<unknown> {
    // An async function would cost a hit two more promises.
    try {
      return this.#one(checked(key), loader, this.#policy(loader, options), options.signal);
    } catch (error) {
      return Promise.reject(error);
    }
  }

  #one(
    key: string,
    loader: Loader<unknown>,
    policy: Policy,
    signal?: AbortSignal,
  ): Promise<unknown> {
    signal?.throwIfAborted();
    const copy = this.#reading.copy(key, policy);
    if (copy !== undefined) return Promise.resolve(copy);
    return this.#reading.one(this.#begin([key], loader, policy, signal, "single"), key);
  }

  /** Every key's value, in the order of `keys`. The loader gets the keys that are ours to load. */
  getMany<T extends Storable<Chosen<C, SC>>, C = unknown>(
    keys: Iterable<string>,
    loader: BatchLoader<T>,
    options?: Options<NoInfer<T>> & { codec?: C },
  ): Promise<Map<string, Hit<T, Chosen<C, SC>> | null>>;
  async getMany(
    keys: Iterable<string>,
    loader: BatchLoader<unknown>,
    options: Options = {},
  ): Promise<Map<string, unknown>> {
    const distinct = checkedKeys(keys);
    const call = this.#begin(
      distinct,
      loader,
      this.#policy(loader, options),
      options.signal,
      "batch",
    );
    if (call.policy.guard && typeof call.policy.guard.item !== "function") {
      throw new TypeError("the guard of a batch needs a function from key to item");
    }
    const values = await this.#reading.many(call, distinct);
    const ordered = new Map<string, unknown>();
    for (const key of distinct) ordered.set(key, values.get(key));
    return ordered;
  }

  /**
   * Wraps a loader so that its results are cached. The key is a function of the arguments, or a
   * template: `{id}` is a property of the first argument, and `{0}` is that argument itself. A guard's
   * item is a template too, and so is each tag in a list.
   */
  cached<
    Args extends unknown[],
    T extends Storable<Chosen<C, SC>>,
    C = unknown,
    M = unknown,
    G = unknown,
    Text extends string = string,
    Tag extends string = string,
  >(
    key: Template<Text, NoInfer<Args>> | NoInfer<(...args: Args) => string>,
    loader: (...args: Args) => T | PromiseLike<T>,
    options?: Omit<Options<NoInfer<NonNullable<T>>>, "signal" | "tags"> &
      Traits<C, M, G> & {
        tags?: readonly Template<Tag, NoInfer<Args>>[] | TagsOf<NoInfer<NonNullable<T>>> | null;
      },
  ): Cached<Args, Result<T, Chosen<C, SC>, Chosen<M, SM>, Chosen<G, SG>>>;
  cached(
    key: string | ((...args: unknown[]) => string),
    loader: (...args: unknown[]) => unknown,
    options: Options = {},
  ): Cached<unknown[], unknown> {
    const policy = this.#templated(loader, options);
    const { signal } = options;
    const calls: Calls = {
      getOrLoad: (name, load, own) => this.#one(name, load, own, signal),
      refresh: (name, load, own) => this.#refresh(name, load, own, signal),
      invalidate: (name) => this.invalidate(name),
    };
    return cached(calls, key, loader, policy);
  }

  /** The cached value: `null` for a negative entry, and `undefined` for a miss or an outage. */
  get<T = unknown, C = unknown>(
    key: string,
    options?: GetOptions & { codec?: C },
  ): Promise<Hit<T, Chosen<C, SC>> | null | undefined>;
  async get(key: string, options: GetOptions = {}): Promise<unknown> {
    const policy = this.#getPolicies.of(options);
    options.signal?.throwIfAborted();
    return await this.#reading.peek(new Call(this.#store, policy, options.signal), checked(key));
  }

  /** Stores a value, or with `null` a negative entry. Nothing fences it against other writers. */
  set<T extends Storable<Chosen<C, SC>>, C = unknown>(
    key: string,
    value: T,
    options?: SetOptions<NoInfer<NonNullable<T>>> & { codec?: C },
  ): Promise<void>;
  async set(key: string, value: unknown, options: SetOptions = {}): Promise<void> {
    const policy = this.#literal(policyOf(this.#config.defaults, options, SET_OPTIONS));
    const { data } = encode(policy.codec, checked(key), value);
    const entry = entryOf(this.#config, data ? withTtl(policy) : policy, key, value, data);
    await (entry ? this.#writing.set(key, entry, policy) : this.invalidate(key));
  }

  /** Loads the key now, even if it is fresh. False if the server granted no lease. */
  refresh<T extends Storable<Chosen<C, SC>>, C = unknown>(
    key: string,
    loader: Loader<T>,
    options?: Options<NoInfer<T>> & { codec?: C },
  ): Promise<boolean>;
  async refresh(key: string, loader: Loader<unknown>, options: Options = {}): Promise<boolean> {
    const policy = this.#policy(loader, { ...options, guard: null });
    return this.#refresh(checked(key), loader, policy, options.signal);
  }

  #refresh(
    key: string,
    loader: Loader<unknown>,
    policy: Policy,
    signal?: AbortSignal,
  ): Promise<boolean> {
    const call = this.#begin([key], loader, policy, signal, "refresh");
    return call.inTurn(key, () => this.#reload(call, key));
  }

  async #reload(call: Call, key: string): Promise<boolean> {
    try {
      const replies: Replies = new Map();
      await this.#store.read(call, [key], replies);
      const reply = replies.get(key) as Reply;
      if (reply.state === "failed") throw originFailed(key, reply.ms);
      if (reply.state === "busy" || reply.state === "refused") {
        throw new LimitFullError(`no room to load ${quoted(key)}: the limit is full`);
      }
      if (reply.token) await this.#loading.load(call, [key]);
      return reply.token !== null;
    } finally {
      this.#local?.forget(key);
      await this.#store.release(call);
    }
  }

  /**
   * Drops the value and voids the loads under way. True if the key held anything. If Redis is
   * unavailable it throws, and is retried in the background.
   */
  async invalidate(key: string, options: InvalidateOptions = {}): Promise<boolean> {
    return (await this.#writing.invalidate([checked(key)], invalidationOf(options))) === 1;
  }

  /** Invalidates each key, in one round trip to each primary. Returns how many held anything. */
  async invalidateMany(keys: Iterable<string>, options: InvalidateOptions = {}): Promise<number> {
    return this.#writing.invalidate(checkedKeys(keys), invalidationOf(options));
  }

  /**
   * Drops every entry that has one of the tags, and refuses the fills of such loads under way. If any
   * primary is missed it throws, and is retried in the background.
   */
  async invalidateTags(tags: Iterable<string>, options: InvalidateOptions = {}): Promise<void> {
    const distinct = checkedKeys(tags, "tag");
    warnOfTemplates(distinct, this.#config);
    await this.#writing.invalidateTags(distinct, invalidationOf(options));
  }

  /** Adds ids to a guard's filter, and to its rebuild if one is under way. */
  async addToFilter(name: string, items: Items): Promise<void> {
    await this.#filters.add(checked(name), items);
  }

  /** Builds the filter from `scan` if it is untrusted or due. True if this call built it. */
  async rebuildFilter(name: string, scan: Scan, options: RebuildOptions): Promise<boolean> {
    return this.#filters.rebuild(checked(name), scan, options);
  }

  /**
   * Calls `rebuildFilter` in the background, now and then every `check`, until `close` or the next
   * `keepFilter` for that filter.
   */
  keepFilter(name: string, scan: Scan, options: KeepOptions): void {
    this.#filters.keep(checked(name), scan, options);
  }

  /**
   * Ends `keepFilter`, waits for background loads, tries the pending invalidations once more, and
   * closes the shield's own connections, but not the client.
   */
  async close(): Promise<void> {
    await this.#filters.close();
    await this.#loading.drain();
    await this.#pending.close();
    this.#store.close();
  }

  #policy(loader: unknown, options: Options): Policy {
    return this.#literal(this.#templated(loader, options));
  }

  /** For a policy whose tags are used as they are. */
  #literal(policy: Policy): Policy {
    if (typeof policy.tags !== "function") warnOfTemplates(policy.tags, this.#config);
    return policy;
  }

  #templated(loader: unknown, options: Options): Policy {
    if (typeof loader !== "function") throw mustBe("the loader", "a function", loader);
    return withTtl(this.#loadPolicies.of(options));
  }

  #begin(
    keys: string[],
    loader: Loader<unknown> | BatchLoader<unknown>,
    policy: Policy,
    signal: AbortSignal | undefined,
    kind: Call["kind"],
  ): Call {
    signal?.throwIfAborted();
    const load: AnyLoader =
      kind === "batch"
        ? (loader as BatchLoader<unknown>)
        : (_, context) => (loader as Loader<unknown>)(context);
    const call = new Call(this.#store, policy, signal, kind, load);
    if (call.outer) call.refuseRecursion(keys);
    return call;
  }
}
