// The public class and its read loop: serve what is there, load what was granted, wait for the rest.
//
// A call never waits while it holds a lease, so overlapping batches can't block each other.

import { type AnyLoader, Call, type Reply } from "./call.js";
import { LimitFullError, OriginFailedError, quoted } from "./errors.js";
import { type Report, reporter } from "./events.js";
import { add, type Items, type RebuildOptions, rebuild } from "./filters.js";
import { Leases } from "./leases.js";
import { linkTo, type RedisClient } from "./link.js";
import { type Keys, Loading, type Values } from "./loading.js";
import { LocalTier } from "./local.js";
import {
  checked,
  configOf,
  type Duration,
  life,
  type Options,
  policyOf,
  refuseUnknown,
  type Settings,
  span,
} from "./options.js";
import { Server } from "./server.js";
import { Waiting } from "./waiting.js";

type Maybe<T> = T | null | undefined;

/** `signal` aborts when the call is aborted or its deadline passes. */
interface LoadContext {
  signal: AbortSignal;
}

/** Returns the value, or `null` or `undefined` if it doesn't exist. */
export type Loader<T> = (context: LoadContext) => Maybe<T> | PromiseLike<Maybe<T>>;

type Found<T> = ReadonlyMap<string, Maybe<T>> | Record<string, Maybe<T>>;

/** Returns the values by key, and omits the keys that don't exist. */
export type BatchLoader<T> = (
  keys: string[],
  context: LoadContext,
) => Found<T> | PromiseLike<Found<T>>;

/** Cached loads on an ioredis or node-redis client. Make one for each client. */
export class Shield {
  readonly #defaults: Options;
  readonly #report: Report;
  readonly #local: LocalTier | undefined;
  readonly #server: Server;
  readonly #waiting: Waiting;
  readonly #leases: Leases;
  readonly #loading: Loading;

  constructor(client: RedisClient, settings: Settings = {}) {
    const config = configOf(settings);
    const report = reporter(config.onEvent);
    const server = new Server(linkTo(client), config, report);
    this.#defaults = config.defaults;
    this.#report = report;
    this.#local = config.localSize ? new LocalTier(config.localSize, config.localTtl) : undefined;
    this.#server = server;
    this.#waiting = new Waiting(server, config, report);
    this.#leases = new Leases(server, this.#waiting, this.#local, report);
    this.#loading = new Loading(server, this.#leases, this.#waiting.lines, config, report);
  }

  /** The key's value, loaded by one caller in the fleet if it isn't cached. */
  async getOrLoad<T>(key: string, loader: Loader<T>, options: Options<T> = {}): Promise<T | null> {
    const call = this.#begin([key], loader, options, false);
    if (this.#local) return (await this.#getAll(call, [key])).get(key) as T | null;
    const reply = await this.#server.read(call, key, this.#server.readCommand(call, key));
    if (reply.data && !reply.token) {
      this.#report(reply.state as "hit" | "stale", key);
      return call.decode(reply.data) as T;
    }
    return (await this.#resolve(call, new Map([[key, reply]]), [])).get(key) as T | null;
  }

  /** Every key's value, in the order of `keys`. The loader gets the keys that are ours to load. */
  async getMany<T>(
    keys: Iterable<string>,
    loader: BatchLoader<T>,
    options: Options<T> = {},
  ): Promise<Map<string, T | null>> {
    if (typeof keys === "string") {
      throw new TypeError("keys must be a collection of keys, not one string");
    }
    const distinct = [...new Set(keys)];
    const call = this.#begin(distinct, loader, options, true);
    if (call.policy.guard && typeof call.policy.guard.item !== "function") {
      throw new TypeError("the guard of a batch needs a function from key to item");
    }
    const values = await this.#getAll(call, distinct);
    return new Map(distinct.map((key) => [key, values.get(key) as T | null]));
  }

  /** Loads the key now, even if it is fresh. False if the server granted no lease. */
  async refresh<T>(key: string, loader: Loader<T>, options: Options<T> = {}): Promise<boolean> {
    const call = this.#begin([key], loader, { ...options, guard: null }, false);
    try {
      const reply = await this.#server.ask(call, key, "REFRESH");
      if (reply.state === "failed") throw failed(key, reply);
      if (reply.state === "busy") {
        throw new LimitFullError(`no room to load ${quoted(key)}: the limit is full`);
      }
      if (reply.token) await this.#loading.load(call, [key]);
      return reply.token !== null;
    } finally {
      this.#local?.forget(key);
      await this.#leases.release(call);
    }
  }

  /** Drops the value and voids the loads under way. True if the key held anything. */
  async invalidate(
    key: string,
    { stale, hold, ...rest }: { stale?: Duration | "forever"; hold?: Duration } = {},
  ): Promise<boolean> {
    refuseUnknown(rest);
    const args = stale == null ? [] : ["STALE", life("stale", stale, 0)];
    if (hold != null) args.push("HOLD", span("hold", hold));
    try {
      return Number(await this.#server.command("CACHE.INVALIDATE", checked(key), ...args)) === 1;
    } finally {
      this.#local?.forget(key);
    }
  }

  /** Adds ids to a guard's filter, and to its rebuild if one is under way. */
  async addToFilter(name: string, items: Items): Promise<void> {
    await add(this.#server, checked(name), items);
  }

  /** Builds the filter from `scan` if it is untrusted or due. True if this call built it. */
  async rebuildFilter(
    name: string,
    scan: () => Items | Promise<Items>,
    options: RebuildOptions,
  ): Promise<boolean> {
    return rebuild(this.#server, this.#leases, checked(name), scan, options);
  }

  /** Waits for background loads and closes the waiting connections, but not the client. */
  async close(): Promise<void> {
    await this.#loading.drain();
    this.#waiting.lines.close();
  }

  #begin<T>(
    keys: string[],
    loader: Loader<T> | BatchLoader<T>,
    options: Options<T>,
    batch: boolean,
  ): Call {
    if (typeof loader !== "function") throw new TypeError("the loader must be a function");
    options.signal?.throwIfAborted();
    const load: AnyLoader = batch
      ? (loader as BatchLoader<T>)
      : (_, context) => (loader as Loader<T>)(context);
    const call = new Call(policyOf(this.#defaults, options), load, batch, options.signal);
    for (const key of keys) call.refuseRecursion(this.#server.link.client, checked(key));
    return call;
  }

  async #getAll(call: Call, keys: string[]): Promise<Values> {
    const values: Values = new Map();
    for (const key of keys) {
      const copy = this.#local?.get(key);
      if (!copy) continue;
      this.#report("local_hit", key);
      values.set(key, call.decode(copy.data));
    }
    const unread = keys.filter((key) => !values.has(key));
    return unread.length > 0 ? this.#resolve(call, new Map(), unread, values) : values;
  }

  /** Follows replies, and reads of `unread`, until every key has a value. */
  async #resolve(
    call: Call,
    replies: Map<string, Reply>,
    unread: string[],
    values: Values = new Map(),
  ): Promise<Values> {
    let sent = performance.now();
    try {
      for (;;) {
        if (unread.length > 0) {
          for (const [key, reply] of await this.#read(call, unread as Keys))
            replies.set(key, reply);
        }
        await this.#act(call, replies, sent, values);
        if (call.grants.size > 0) await this.#leases.release(call);
        const [key, ...rest] = [...replies.keys()].filter((key) => !values.has(key));
        if (key === undefined) return values;
        this.#report("wait", key);
        call.waited = true;
        replies = new Map([[key, await this.#waiting.wait(call, key, replies.get(key) as Reply)]]);
        unread = rest;
        // A shared reply may have been asked for before now, so no local copy is made of it.
        sent = 0;
      }
    } finally {
      if (call.grants.size > 0) await this.#leases.release(call);
    }
  }

  async #read(call: Call, keys: Keys): Promise<Map<string, Reply>> {
    if (call.batch) return this.#server.readMany(call, keys);
    const [key] = keys;
    return new Map([
      [key, await this.#server.read(call, key, this.#server.readCommand(call, key))],
    ]);
  }

  /** Adds to `values` the keys that need no waiting. */
  async #act(call: Call, replies: Map<string, Reply>, sent: number, values: Values): Promise<void> {
    const [granted, refresh, down]: [string[], string[], string[]] = [[], [], []];
    let failure: Error | undefined;
    for (const [key, reply] of replies) {
      const { state } = reply;
      if (state === "hit" || state === "stale" || state === "null") {
        this.#report(state, key);
        values.set(key, call.decode(reply.data));
        if (reply.token) refresh.push(key);
        else if (state !== "stale") this.#local?.keep(key, reply.data, reply.ms, sent);
      } else if (state === "miss") granted.push(key);
      else if (state === "down") down.push(key);
      else if (state === "failed") failure ??= failed(key, reply);
    }
    const merge = (more: Values) => {
      for (const [key, value] of more) values.set(key, value);
    };
    if (refresh.length > 0) this.#loading.loadLater(call, refresh as Keys);
    if (granted.length > 0) merge(await this.#loading.load(call, granted as Keys));
    if (failure) throw failure;
    if (down.length > 0) merge(await this.#loading.loadDirectly(call, down as Keys));
  }
}

function failed(key: string, reply: Reply): Error {
  return new OriginFailedError(
    `the last load of ${quoted(key)} failed; the next is in ${reply.ms} ms`,
  );
}
