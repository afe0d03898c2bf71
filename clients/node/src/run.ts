// One run of a loader.

import { inspect, types } from "node:util";
import { type Call, type Keys, type LoadContext, tick } from "./call.js";
import { isPlain } from "./codec.js";
import { type Encoded, encode, entryOf, isWorthStoring, meansMissing } from "./entries.js";
import type { LoadKind } from "./events.js";
import type { Config } from "./policy.js";
import type { Entry } from "./store.js";
import { LoadTimer } from "./timers.js";
import { LATE, within } from "./timing.js";

export type Values = Map<string, unknown>;
/** A key has no `entry` if nothing is to be stored in it. Its value is then its caller's alone. */
export type Loaded = Map<string, Encoded & { entry?: Entry }>;

export function valuesOf(loaded: Loaded): Values {
  const values: Values = new Map();
  for (const [key, { value }] of loaded) values.set(key, value);
  return values;
}

/** Runs some work in a context of its own. */
export type Wrapper = <T>(work: () => Promise<T>) => Promise<T>;

export const unwrapped: Wrapper = (work) => work();

/** `signal` is its own property, so that it can be spread. A getter in a literal is slow to make. */
class Context implements LoadContext {
  static readonly #SIGNAL = {
    enumerable: true,
    get(this: Context) {
      return this.#run.listen();
    },
  };
  declare readonly signal: AbortSignal;
  readonly #run: Run;

  constructor(run: Run) {
    this.#run = run;
    Object.defineProperty(this, "signal", Context.#SIGNAL);
  }
}

/** Nothing can stop a loader, so it may go on after its caller has left. */
export class Run {
  readonly began = tick();
  readonly loaded: Promise<Loaded>;
  /** Whether the loader took its signal. If so, what it returns after an abort may be partial. */
  listens = false;
  #controller: AbortController | undefined;
  readonly #timer: LoadTimer;

  constructor(
    private readonly call: Call,
    private readonly keys: Keys,
    private readonly kind: LoadKind,
    private readonly config: Config,
    wrap = unwrapped,
  ) {
    this.#timer = new LoadTimer(config, call, keys, kind);
    this.loaded = this.#run(wrap);
  }

  /** Whether the call ended first. */
  get abandoned(): boolean {
    return this.#controller?.signal.aborted ?? false;
  }

  /** Aborts the loader's signal if the call ends first. */
  async result(): Promise<Loaded> {
    const { call } = this;
    let loaded: Loaded | typeof LATE;
    try {
      loaded = await within(this.loaded, call.remaining(), call.signal);
    } catch (error) {
      if (call.signal?.aborted) {
        this.#timer.end("cancelled", error);
        this.#control().abort(error);
      }
      throw error;
    }
    if (loaded !== LATE) return loaded;
    const error = call.expired(this.keys[0]);
    this.#timer.fail(error);
    this.#control().abort(error);
    throw error;
  }

  /** Made on demand, since most loaders never take their signal. */
  #control(): AbortController {
    this.#controller ??= new AbortController();
    return this.#controller;
  }

  /** The signal, for a loader that takes it. */
  listen(): AbortSignal {
    this.listens = true;
    return this.#control().signal;
  }

  async #run(wrap: Wrapper): Promise<Loaded> {
    const timer = this.#timer;
    try {
      const loaded = this.#prepare(await timer.run(() => wrap(() => this.#find())));
      timer.end("ok");
      return loaded;
    } catch (error) {
      timer.fail(error);
      throw error;
    }
  }

  /** The values by key for a batch, and else the one value. */
  #find(): Promise<unknown> {
    const { call, keys } = this;
    const isBatch = call.kind === "batch";
    let result = call.runLoader(keys, new Context(this), this.kind !== "direct");
    // Of several keys, the error doesn't say which is the missing one.
    if (call.policy.missing && keys.length === 1) {
      result = result.catch((error) => {
        if (!meansMissing(call.policy, error)) throw error;
        return isBatch ? new Map() : undefined;
      });
    }
    return isBatch ? result.then((found) => byKey(keys, found)) : result;
  }

  #prepare(found: unknown): Loaded {
    const { policy, kind } = this.call;
    const prepare = (key: string) => {
      const value = kind === "batch" ? (found as Values).get(key) : found;
      const encoded = encode(policy.codec, key, value);
      if (!isWorthStoring(policy, value)) return encoded;
      const { data } = encoded;
      return { data, value: encoded.value, entry: entryOf(this.config, policy, key, value, data) };
    };
    const loaded: Loaded = new Map();
    for (const key of this.keys) loaded.set(key, prepare(key));
    return loaded;
  }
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
