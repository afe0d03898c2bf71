// Running loaders: under a lease, in the background, or directly while Redis is down.

import { inspect, types } from "node:util";
import { type Call, type LoadContext, tick } from "./call.js";
import { type Codec, isPlain } from "./codec.js";
import { type Encoded, encode, entryOf, isWorthStoring, meansMissing } from "./entries.js";
import { OriginFailedError, quoted } from "./errors.js";
import type { Log, Report } from "./events.js";
import { Flights } from "./flights.js";
import type { LocalTier } from "./local.js";
import type { Around } from "./options.js";
import { type Config, DEFAULT_TIMEOUT, mustBe } from "./policy.js";
import type { Entry, Store } from "./store.js";
import { LATE, LONGEST_TIMER, Slots, within } from "./timing.js";

export type Keys = [string, ...string[]];
export type Values = Map<string, unknown>;
/** A key has no `entry` if nothing is to be stored in it. */
type Loaded = Map<string, Encoded & { entry?: Entry }>;

/** A loader that is running. Nothing can stop it, so it may go on after its caller has left. */
interface Run {
  began: number;
  loaded: Promise<Loaded>;
  controller: AbortController;
  /** Whether the loader took its signal. If so, what it returns after an abort may be partial. */
  listens(): boolean;
  /** Reports the load's failure, once. */
  fail(error: unknown): void;
}

export class Loading {
  readonly #background = new Set<Promise<unknown>>();
  /** For each depth of nesting, or loads that fill the slots would wait for their inner loads. */
  readonly #direct: Slots[] = [];
  readonly #flights = new WeakMap<Codec, Flights<Loaded | { cause: unknown }>>();

  constructor(
    private readonly store: Store,
    private readonly local: LocalTier | undefined,
    private readonly config: Config,
    private readonly report: Report,
    private readonly log: Log,
  ) {}

  /** Loads and fills keys whose grants the call holds. */
  async load(call: Call, keys: Keys, around?: Around): Promise<Values> {
    call.signal?.throwIfAborted();
    const run = this.#start(call, keys, "load", around);
    const race = holding(this.store, call, keys, run.loaded);
    const loaded = await this.#await(call, keys, run, race).catch(async (error) => {
      const backoff = call.abandonment();
      if (call.signal?.aborted) await this.store.release(call, [...call.grants.keys()], backoff);
      else if (run.controller.signal.aborted) this.#overrun(call.handOver(keys, 0), run, backoff);
      throw error;
    });
    await this.#fill(call, loaded, run.began);
    return new Map([...loaded].map(([key, { value }]) => [key, value]));
  }

  /**
   * Reloads in the background. The result has no values if that fails. Without room there is no
   * result, and the grants stay for the call to release.
   */
  loadLater(call: Call, keys: Keys): Promise<Values> | undefined {
    if (this.#background.size >= this.config.backgroundLoads) return undefined;
    // A short timeout is for the caller's sake, and must not stop every reload.
    const heir = call.handOver(keys, Math.max(call.policy.timeout, DEFAULT_TIMEOUT));
    const around = this.#around();
    // The loader's synchronous part must not delay the caller either.
    const reload: Promise<Values> = new Promise(setImmediate)
      .then(() => this.load(heir, keys, around))
      .catch((error): Values => {
        this.log(`the background load of ${quoted(keys[0])} failed`, error);
        return new Map();
      })
      .finally(() => this.#background.delete(reload));
    this.#background.add(reload);
    return reload;
  }

  /** Loads with no lease and no fill. Callers that arrive during one load share the next. */
  async loadDirectly(call: Call, keys: Keys): Promise<Values> {
    const flights = this.#flights.get(call.policy.codec) ?? new Flights();
    this.#flights.set(call.policy.codec, flights);
    const slots = this.#direct[call.depth()] ?? new Slots(this.config.directLoads);
    this.#direct[call.depth()] = slots;
    // A nested load must not follow a pilot that is queued for its outer load's slot.
    const name = JSON.stringify([call.depth(), keys]);
    let own: Loaded | undefined;
    const outcome = await flights.share(name, call, keys[0], async (flight) => {
      if (!call.remaining()) throw call.expired(keys[0]);
      flight.state = "busy";
      if (!(await slots.take(call.remaining(), call.signal))) throw call.expired(keys[0], "busy");
      // Callers that found Redis down together are queued by now, and can share this load.
      await new Promise(setImmediate);
      flight.state = "miss";
      const run = this.#start(call, keys, "direct_load");
      void endOf(run, call.remaining()).then(() => slots.release());
      try {
        own = await this.#await(call, keys, run, within(run.loaded, call.remaining(), call.signal));
      } catch (cause) {
        if (!run.controller.signal.aborted) flights.claim(name)?.land({ cause }, tick());
        throw cause;
      }
      flights.claim(name)?.land(own, run.began);
      return own;
    });
    if (!(outcome instanceof Map)) {
      throw new OriginFailedError(`the last load of ${quoted(keys[0])} failed`, outcome);
    }
    const values: Values = new Map();
    for (const [key, { value, data }] of outcome) {
      values.set(key, outcome === own ? value : call.decode(data));
    }
    return values;
  }

  /** Waits for the background loads that are running. */
  async drain(): Promise<void> {
    await Promise.all(this.#background);
  }

  /** If the setting can't give a wrapper, the load fails: it must not run without its context. */
  #around(): Around | undefined {
    const { aroundBackground } = this.config;
    if (!aroundBackground) return undefined;
    try {
      const around = aroundBackground();
      if (typeof around === "function") return around;
      throw mustBe("the result of aroundBackground", "a function", around);
    } catch (error) {
      return () => Promise.reject(error);
    }
  }

  #start(call: Call, keys: Keys, event: "load" | "direct_load", around?: Around): Run {
    const controller = new AbortController();
    let [listens, failed] = [false, false];
    const context = {
      get signal() {
        listens = true;
        return controller.signal;
      },
    };
    const fail = (error: unknown) => {
      if (!failed) for (const key of keys) this.report("load_failed", key, error);
      failed = true;
    };
    const load = async (): Promise<Loaded> => {
      for (const key of keys) this.report(event, key);
      try {
        const find = () => this.#find(call, keys, context);
        const found = await (around ? wrapped(around, find) : find());
        const prepare = (key: string) => {
          const value = found.get(key);
          const encoded = encode(call.policy.codec, key, value);
          if (event === "direct_load" || !isWorthStoring(call.policy, value)) return encoded;
          return { ...encoded, entry: entryOf(call.policy, value, encoded.data) };
        };
        return new Map(keys.map((key) => [key, prepare(key)]));
      } catch (error) {
        fail(error);
        throw error;
      }
    };
    return { began: tick(), loaded: load(), controller, listens: () => listens, fail };
  }

  /** What the loader found, by key. */
  async #find(call: Call, keys: Keys, context: LoadContext): Promise<Values> {
    let result: unknown;
    try {
      result = await call.runLoader(this.store, keys, context);
    } catch (error) {
      // Of several keys, the error doesn't say which is the missing one.
      if (keys.length === 1 && meansMissing(call.policy, error)) return new Map();
      throw error;
    }
    return call.batch ? byKey(keys, result) : new Map([[keys[0], result]]);
  }

  /** Aborts the loader's signal if the call ends first. */
  async #await(
    call: Call,
    keys: Keys,
    run: Run,
    race: Promise<Loaded | typeof LATE>,
  ): Promise<Loaded> {
    const loaded = await race.catch((error) => {
      if (call.signal?.aborted) run.controller.abort(error);
      throw error;
    });
    if (loaded !== LATE) return loaded;
    const error = call.expired(keys[0]);
    run.fail(error);
    run.controller.abort(error);
    throw error;
  }

  /** A load that passed its deadline keeps what is left of its lease until it ends. */
  #overrun(heir: Call, run: Run, abandonment: number): void {
    this.store.detach(heir);
    const release = (backoff: number) => this.store.release(heir, [...heir.grants.keys()], backoff);
    void run.loaded.then(
      (loaded) => (run.listens() ? release(abandonment) : this.#fill(heir, loaded, run.began)),
      () => release(run.listens() ? abandonment : heir.policy.backoff),
    );
  }

  async #fill(call: Call, loaded: Loaded, began: number): Promise<void> {
    const fills = [...loaded].map(async ([key, { entry }]) => {
      await (entry ? this.store.fill(call, key, entry, began) : this.store.release(call, [key]));
      this.local?.forget(key);
    });
    await Promise.all(fills);
  }
}

/**
 * Keeps the keys' leases while `work` runs, and backs them off if it fails. That stops at the
 * deadline: a hung loader must not own its key.
 */
export async function holding<T>(
  store: Store,
  call: Call,
  keys: string[],
  work: Promise<T>,
): Promise<T | typeof LATE> {
  try {
    return await within(work, call.remaining(), call.signal).finally(store.keep(call, keys));
  } catch (error) {
    if (!call.signal?.aborted) await store.release(call, keys, call.policy.backoff);
    throw error;
  }
}

/** Resolves when the loader ends or `ms` pass, whether or not its caller is still there. */
function endOf(run: Run, ms: number): Promise<void> {
  return new Promise((resolve) => {
    const end = () => {
      clearTimeout(timer);
      resolve();
    };
    const timer = setTimeout(end, Math.min(ms, LONGEST_TIMER)).unref();
    run.loaded.then(end, end);
  });
}

/** The loader's own outcome, so that a wrapper that drops it can't make the key look absent. */
async function wrapped(around: Around, find: () => Promise<Values>): Promise<Values> {
  let found: Promise<Values> | undefined;
  await around(() => {
    found = find();
    // It is awaited below, but perhaps only after it has failed.
    found.catch(() => {});
    return found;
  });
  if (found) return found;
  throw new TypeError("the function that aroundBackground returned never called its load");
}

/** A key that is left out doesn't exist, so a result of the wrong shape must not pass. */
function byKey(keys: string[], result: unknown): Values {
  if (!types.isMap(result) && !isPlain(result)) {
    throw new TypeError("a batch loader returns a Map or a plain object, by key");
  }
  const found = types.isMap(result) ? (result as Values) : new Map(Object.entries(result));
  const asked = new Set(keys);
  for (const key of found.keys()) {
    if (!asked.has(key)) {
      throw new RangeError(`the batch loader returned ${inspect(key)}, which it was not asked for`);
    }
  }
  return found;
}
