// Running loaders: under a lease, in the background, or directly while Redis is down.

import { inspect } from "node:util";
import { type Call, tick } from "./call.js";
import type { Codec } from "./codec.js";
import { OriginFailedError, quoted, UnavailableError } from "./errors.js";
import type { Report } from "./events.js";
import { Flights } from "./flights.js";
import type { Leases } from "./leases.js";
import type { Lines } from "./lines.js";
import { type Config, DEFAULT_TIMEOUT, guardedItem } from "./options.js";
import { grouped, type Server } from "./server.js";
import { LATE, Slots, within } from "./timing.js";

export type Keys = [string, ...string[]];
export type Values = Map<string, unknown>;
type Loaded = Map<string, { value: unknown; data: Buffer | null }>;

/** A loader that is running. Nothing can stop it, so it may go on after its caller has left. */
interface Run {
  began: number;
  loaded: Promise<Loaded>;
  controller: AbortController;
  /** Whether the loader took its signal. If so, what it returns after an abort may be partial. */
  listens(): boolean;
}

export class Loading {
  readonly #background = new Set<Promise<unknown>>();
  /** For each depth of nesting, or loads that fill the slots would wait for their inner loads. */
  readonly #direct: Slots[] = [];
  readonly #flights = new WeakMap<Codec, Flights<Loaded | { cause: unknown }>>();

  constructor(
    private readonly server: Server,
    private readonly leases: Leases,
    private readonly lines: Lines,
    private readonly config: Config,
    private readonly report: Report,
  ) {}

  /** Loads and fills keys whose grants the call holds. */
  async load(call: Call, granted: Keys): Promise<Values> {
    const absent = await this.#rejected(call, granted);
    await Promise.all([...absent].map((key) => this.leases.fill(call, key, null, 0)));
    const values: Values = new Map([...absent].map((key) => [key, null]));
    const keys = granted.filter((key) => !absent.has(key)) as Keys;
    if (keys.length === 0) return values;

    call.signal?.throwIfAborted();
    const run = this.#start(call, keys, "load");
    const loaded = await this.#await(
      call,
      keys,
      run,
      this.leases.holding(call, keys, run.loaded),
    ).catch(async (error) => {
      const backoff = call.abandonment();
      if (call.signal?.aborted) await this.leases.release(call, [...call.grants.keys()], backoff);
      else if (run.controller.signal.aborted) this.#overrun(call.handOver(keys, 0), run, backoff);
      throw error;
    });
    await this.#fill(call, loaded, run.began);
    for (const [key, { value }] of loaded) values.set(key, value);
    return values;
  }

  /** Refreshes in the background. Without room, the grants stay for the call to release. */
  loadLater(call: Call, keys: Keys): void {
    if (this.#background.size >= this.config.backgroundLoads) return;
    // A short timeout is for the caller's sake, and must not stop every refresh.
    const heir = call.handOver(keys, Math.max(call.policy.timeout, DEFAULT_TIMEOUT));
    // The loader's synchronous part must not delay the caller either.
    const refresh: Promise<unknown> = new Promise(setImmediate)
      .then(() => this.load(heir, keys))
      .catch(() => this.leases.release(heir))
      .finally(() => this.#background.delete(refresh));
    this.#background.add(refresh);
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
      const free = () => slots.release();
      run.loaded.then(free, free);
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

  #start(call: Call, keys: Keys, event: "load" | "direct_load"): Run {
    const controller = new AbortController();
    let listens = false;
    const context = {
      get signal() {
        listens = true;
        return controller.signal;
      },
    };
    const load = async (): Promise<Loaded> => {
      for (const key of keys) this.report(event, key);
      try {
        const result = await call.runLoader(this.server.link.client, keys, context);
        const found = call.batch ? byKey(keys, result) : new Map([[keys[0], result]]);
        return new Map(keys.map((key) => [key, encoded(call.policy.codec, found.get(key))]));
      } catch (error) {
        for (const key of keys) this.report("load_failed", key, error);
        throw error;
      }
    };
    return { began: tick(), loaded: load(), controller, listens: () => listens };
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
    run.controller.abort(error);
    throw error;
  }

  /** A load that passed its deadline keeps what is left of its lease until it ends. */
  #overrun(heir: Call, run: Run, abandonment: number): void {
    for (const grant of heir.grants.values()) {
      if (grant.line) this.lines.giveBack(grant.line);
      grant.line = undefined;
    }
    const release = (backoff: number) =>
      this.leases.release(heir, [...heir.grants.keys()], backoff);
    void run.loaded.then(
      (loaded) => (run.listens() ? release(abandonment) : this.#fill(heir, loaded, run.began)),
      () => release(run.listens() ? abandonment : heir.policy.backoff),
    );
  }

  async #fill(call: Call, loaded: Loaded, began: number): Promise<void> {
    await Promise.all(
      [...loaded].map(([key, { data }]) => this.leases.fill(call, key, data, began)),
    );
  }

  /** Asks the filter where the read couldn't. One that can't be reached rejects nothing. */
  async #rejected(call: Call, keys: Keys): Promise<Set<string>> {
    const { guard } = call.policy;
    const absent = new Set<string>();
    if (!guard || this.server.guards(call, keys[0])) return absent;
    for (const batch of grouped(keys, () => 0)) {
      if (!this.server.admits(guard.filter)) break;
      const items = batch.map((key) => guardedItem(guard, key));
      try {
        const verdicts = await this.server.command("CACHE.BF.CHECK", guard.filter, ...items);
        for (const [at, key] of batch.entries()) {
          if (Number((verdicts as unknown[])[at]) === 0) absent.add(key);
        }
      } catch (error) {
        if (!(error instanceof UnavailableError)) throw error;
      }
    }
    for (const key of absent) this.report("null", key);
    return absent;
  }
}

function encoded(codec: Codec, value: unknown): { value: unknown; data: Buffer | null } {
  if (value === null || value === undefined) return { value: null, data: null };
  const data = codec.encode(value);
  if (typeof data === "string") return { value, data: Buffer.from(data) };
  if (data instanceof Uint8Array) return { value, data: Buffer.from(data) };
  throw new TypeError(`a codec encodes to a string or bytes, not ${inspect(data)}`);
}

/** A key that is left out doesn't exist, so a result of the wrong shape must not pass. */
function byKey(keys: string[], result: unknown): Map<string, unknown> {
  const plain = result != null && [Object.prototype, null].includes(Object.getPrototypeOf(result));
  if (!plain && !(result instanceof Map)) {
    throw new TypeError("a batch loader returns a Map or a plain object, by key");
  }
  const found = result instanceof Map ? result : new Map(Object.entries(result as object));
  const asked = new Set(keys);
  for (const key of found.keys()) {
    if (!asked.has(key)) {
      throw new RangeError(`the batch loader returned ${inspect(key)}, which it was not asked for`);
    }
  }
  return found;
}
