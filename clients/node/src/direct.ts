// Loads with no lease and no fill, while Redis is down: how many run, and who shares them.
//
// A caller may take only the outcome of a load that began after it did. An earlier load may predate
// an invalidation that the caller has seen, so those who arrive during one load share the next.
// A result that wouldn't be stored may be private, so then each caller loads its own.

import { type Call, type Keys, tick } from "./call.js";
import type { Codec } from "./codec.js";
import { OriginFailedError, quoted } from "./errors.js";
import type { Config } from "./policy.js";
import { type Loaded, Run, type Values, valuesOf } from "./run.js";
import { LATE, Semaphore, within } from "./timing.js";

/** It is for the callers that began before the tick `asOf`. */
type Outcome = { asOf: number } & ({ loaded: Loaded } | { cause: unknown });

class SharedLoad {
  /** Until it has a place. */
  queued = true;
  /** When the newest of its callers began. */
  newest = 0;
  /** There is no outcome if its own caller left. */
  end: (outcome?: Outcome) => void = () => {};
  readonly outcome = new Promise<Outcome | undefined>((resolve) => {
    this.end = resolve;
  });
}

export class DirectLoads {
  /** For each depth of nesting, or loads that fill the places would wait for their inner loads. */
  readonly #places: Semaphore[] = [];
  readonly #loads = new WeakMap<Codec, Map<string, SharedLoad>>();

  constructor(private readonly config: Config) {}

  async load(call: Call, keys: Keys): Promise<Values> {
    const loads = this.#loads.get(call.policy.codec) ?? new Map<string, SharedLoad>();
    this.#loads.set(call.policy.codec, loads);
    const depth = call.enclosing().length;
    // A nested load must not wait for one that is queued for its outer load's place.
    const name = JSON.stringify([depth, keys]);
    for (let shared = loads.get(name); shared; shared = loads.get(name)) {
      shared.newest = Math.max(shared.newest, call.began);
      const outcome = await within(shared.outcome, call.remaining(), call.signal);
      if (outcome === LATE) throw call.expired(keys[0], shared.queued);
      if (outcome && call.began < outcome.asOf) {
        if ("cause" in outcome) {
          throw new OriginFailedError(`the last load of ${quoted(keys[0])} failed`, outcome);
        }
        if ([...outcome.loaded.values()].some(({ entry }) => !entry)) {
          return valuesOf(await (await this.#start(call, keys, depth)).result());
        }
        return new Map([...outcome.loaded].map(([key, { data }]) => [key, call.decode(data)]));
      }
      // The newest caller has the most time left, so it loads next.
      if (call.began < shared.newest) await new Promise(setImmediate);
    }
    const shared = new SharedLoad();
    loads.set(name, shared);
    let run: Run | undefined;
    let outcome: Outcome | undefined;
    try {
      run = await this.#start(call, keys, depth);
      shared.queued = false;
      const loaded = await run.result();
      outcome = { loaded, asOf: run.began };
      return valuesOf(loaded);
    } catch (cause) {
      if (run && !run.abandoned) outcome = { cause, asOf: tick() };
      throw cause;
    } finally {
      loads.delete(name);
      shared.end(outcome);
    }
  }

  /** The place is free again when the loader ends or its deadline passes. */
  async #start(call: Call, keys: Keys, depth: number): Promise<Run> {
    const places = this.#places[depth] ?? new Semaphore(this.config.directLoads);
    this.#places[depth] = places;
    if (!call.remaining()) throw call.expired(keys[0]);
    if (!(await places.take(call.remaining(), call.signal))) throw call.expired(keys[0], true);
    // Callers that found Redis down together have arrived by now, and can share this load.
    await new Promise(setImmediate);
    const run = new Run(call, keys, "direct", this.config);
    const free = () => places.release();
    within(run.loaded, call.remaining(), undefined, false).then(free, free);
    return run;
  }
}
