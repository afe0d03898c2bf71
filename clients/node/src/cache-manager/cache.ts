// cache-manager's `Cache`, on a shield.

import { randomUUID } from "node:crypto";
import { EventEmitter } from "node:events";
import type { RedisClient } from "../link.js";
import type { Options } from "../options.js";
import { type Config, checkedKeys, configOf, flag, mustBe } from "../policy.js";
import { Shield } from "../shield.js";
import { close, keysOf } from "./client.js";
import { keyv, type Stored } from "./keyv.js";
import { dated, LOADING, Load, STORING, type Work } from "./load.js";
import {
  type CacheSettings,
  checkSettings,
  type Events,
  type Item,
  type Milliseconds,
  refuseFixed,
  span,
  type WrapOptions,
} from "./options.js";

const READING = { codec: keyv, fresh: true };
const ABSENT: Stored = { value: null };
const store = "primary";

export const createCache = (settings: CacheSettings): ShieldCache => new ShieldCache(settings);

/** The calls are properties, since cache-manager's work when they are taken off their object. */
export class ShieldCache {
  /** For what cache-manager has no call for, such as `invalidateTags`. */
  readonly shield: Shield;
  /** There is no Keyv behind this cache. */
  readonly stores: never[] = [];
  readonly #events = new EventEmitter();
  readonly #refreshes = new Map<string, Promise<void>>();
  readonly #client: RedisClient;
  readonly #config: Config;
  readonly #ttl: number;
  readonly #threshold: number;
  readonly #nonBlocking: boolean;
  readonly #id: string;
  readonly #storable: (value: unknown) => boolean;

  /** A value that `storable` refuses is neither stored nor handed to another caller. */
  constructor(settings: CacheSettings, storable = (_: unknown) => true) {
    checkSettings(settings);
    const { client, ttl, refreshThreshold, nonBlocking, cacheId, ...rest } = settings;
    this.#client = client;
    this.#config = configOf(rest);
    this.#ttl = ttl ?? 0;
    this.#threshold = refreshThreshold ?? 0;
    this.#nonBlocking = flag("nonBlocking", nonBlocking ?? false);
    this.#id = cacheId ?? randomUUID();
    this.#storable = storable;
    this.shield = new Shield(client, rest);
  }

  /** The key's value. If it isn't cached, one caller in the fleet runs `work` for it. */
  readonly wrap: {
    <T>(key: string, work: Work<T>, options: WrapOptions<T> & { raw: true }): Promise<Stored<T>>;
    <T>(key: string, work: Work<T>, options: WrapOptions<T>): Promise<T>;
    <T>(key: string, work: Work<T>, ttl?: Milliseconds<T>, refresh?: Milliseconds<T>): Promise<T>;
  } = async <T>(
    key: string,
    work: Work<T>,
    given?: WrapOptions<T> | Milliseconds<T>,
    refresh?: Milliseconds<T>,
  ) => {
    const isObject = typeof given === "object" && given !== null;
    const all: WrapOptions<T> = isObject ? given : { ttl: given, refreshThreshold: refresh };
    const { ttl, refreshThreshold, raw, storeIf, ...rest } = all;
    if (typeof work !== "function") throw mustBe("the loader", "a function", work);
    if (typeof ttl !== "function") span("ttl", ttl ?? 0);
    if (typeof refreshThreshold !== "function") span("refreshThreshold", refreshThreshold ?? 0);
    const options = isObject ? loading(rest) : LOADING;
    const { missing = this.#config.defaults.missing } = rest;
    const load = new Load(work, ttl, this.#ttl, storeIf, missing, this.#storable);
    let stored = ((await this.shield.getOrLoad(key, load.run, options)) ?? ABSENT) as Stored<T>;
    if (load.outcome) {
      stored = load.outcome();
      this.#announce(key, stored.value);
    } else if (this.#isDue(stored, refreshThreshold)) {
      this.#refresh(key, stored.value, load, options);
    }
    return (raw ? stored : stored.value) as never;
  };

  readonly get = async <T>(key: string): Promise<T | undefined> => {
    const value = (await this.#read("get", key))?.value;
    if (value !== undefined) this.#events.emit("get", { key, value, store });
    return value as T | undefined;
  };

  readonly mget = async <T>(keys: string[]): Promise<(T | undefined)[]> => {
    let values: unknown[] = keys.map(() => undefined);
    try {
      values = (await Promise.all(keys.map((key) => this.#peek(key)))).map((each) => each?.value);
    } catch (error) {
      this.#failed("mget", { keys }, error);
    }
    this.#events.emit("mget", { keys, values });
    return values as (T | undefined)[];
  };

  /** When the value expires, in milliseconds since the epoch. */
  readonly ttl = async (key: string): Promise<number | undefined> => {
    const value = await this.#read("ttl", key);
    if (value) this.#events.emit("ttl", { key, value });
    return value?.expires;
  };

  readonly set = async <T>(key: string, value: T, ttl?: number): Promise<T> => {
    await this.#write("set", { key, value }, async () => {
      await this.#store({ key, value, ttl });
      this.#events.emit("set", { key, value, store });
    });
    return value;
  };

  readonly mset = async <T>(items: Item<T>[]): Promise<Item<T>[]> => {
    const fallback = this.#ttl || undefined;
    const list = items.map(({ key, value, ttl }) => ({ key, value, ttl: ttl ?? fallback }));
    await this.#write("mset", { list }, async () => {
      checkedKeys(list.map(({ key }) => key));
      for (const { ttl } of list) span("ttl", ttl ?? 0);
      await Promise.all(list.map((item) => this.#store(item)));
    });
    return list;
  };

  readonly del = (key: string): Promise<boolean> =>
    this.#write("del", { key }, () => this.shield.invalidate(key));

  readonly mdel = (keys: string[]): Promise<boolean> =>
    this.#write("mdel", { keys }, () => this.shield.invalidateMany(keys));

  /** Drops every cached value under the prefix. Strings that aren't in Keyv's format stay. */
  readonly clear = (): Promise<boolean> =>
    this.#write("clear", undefined, async () => {
      const { prefix, redisTimeout } = this.#config;
      // A string can become an entry during the scans, so strings go first.
      for (const type of ["string", "cshield-e"] as const) {
        for await (const keys of keysOf(this.#client, prefix, type, redisTimeout)) {
          await this.shield.invalidateMany(keys);
        }
      }
    });

  readonly on = <E extends keyof Events>(event: E, listener: Events[E]): EventEmitter =>
    this.#events.on(event, listener);

  readonly off = <E extends keyof Events>(event: E, listener: Events[E]): EventEmitter =>
    this.#events.off(event, listener);

  readonly cacheId = (): string => this.#id;

  /** Waits for background loads, and closes the shield and the client. */
  readonly disconnect = async (): Promise<undefined> => {
    await Promise.all(this.#refreshes.values());
    await this.shield.close();
    await close(this.#client);
  };

  #peek(key: string): Promise<Stored | null | undefined> {
    return this.shield.get(key, READING);
  }

  async #read(event: "get" | "ttl", key: string): Promise<Stored | undefined> {
    try {
      const stored = await this.#peek(key);
      return stored === null ? ABSENT : stored;
    } catch (error) {
      this.#failed(event, { key, store }, error);
      return undefined;
    }
  }

  #store({ key, value, ttl }: Item): Promise<unknown> {
    if (value === undefined || !this.#storable(value)) return this.shield.invalidate(key);
    return this.shield.set(key, dated(value, span("ttl", ttl ?? this.#ttl)), STORING);
  }

  async #write(event: keyof Events, data: object | undefined, write: () => Promise<unknown>) {
    const written = write().then(() => this.#events.emit(event, ...(data ? [data] : [])));
    if (this.#nonBlocking) {
      written.catch((error) => this.#failed(event, data, error));
    } else {
      await written.catch((error) => {
        this.#events.emit(event, data ? { ...data, error } : error);
        throw error;
      });
    }
    return true;
  }

  /** For an error that no caller gets. */
  #failed(event: keyof Events, data: object | undefined, error: unknown): void {
    if (this.#events.emit(event, data ? { ...data, error } : error)) return;
    this.#config.logOnce(event, `the cache's ${event} failed`, error);
  }

  #announce(key: string, value: unknown): void {
    this.#events.emit("set", { key, value, store });
    this.#events.emit("set", { key, value });
  }

  #isDue<T>({ value, expires }: Stored<T>, given: Milliseconds<T> | undefined): boolean {
    const threshold = (typeof given === "function" ? given(value) : given) ?? this.#threshold;
    if (threshold === 0 || typeof expires !== "number") return false;
    return expires - Date.now() < span("refreshThreshold", threshold);
  }

  #refresh<T>(key: string, old: T, load: Load<T>, options: Options<Stored>): void {
    if (this.#refreshes.has(key)) return;
    const refresh = this.shield
      .refresh(key, load.run, { ...options, signal: undefined })
      .then(() => {
        if (!load.outcome) return;
        const { value } = load.outcome();
        this.#announce(key, value);
        this.#events.emit("refresh", { key, value });
      })
      .catch((error) => this.#failed("refresh", { key, value: old }, error))
      .finally(() => this.#refreshes.delete(key));
    this.#refreshes.set(key, refresh);
  }
}

/** The shield's options for those of `wrap`, whose functions take the bare value. */
function loading<T>(given: Omit<Options<T>, "ttl" | "storeIf">): Options<Stored> {
  refuseFixed(given);
  const { tags } = given;
  const options = Object.assign({}, given, LOADING) as Options<Stored>;
  if (typeof tags === "function") {
    options.tags = (stored, key) => tags((stored ?? ABSENT).value as T, key);
  }
  return options;
}
