// Loading keys under their leases, inside a call or in the background.

import type { Call, Keys } from "./call.js";
import { quoted } from "./errors.js";
import type { LocalTier } from "./local/tier.js";
import { type Config, DEFAULT_TIMEOUT, LONGEST_LEASE, mustBe } from "./policy.js";
import { type Loaded, Run, unwrapped, type Values, valuesOf, type Wrapper } from "./run.js";
import type { Store } from "./store.js";

export class Loading {
  readonly #background = new Set<Promise<unknown>>();

  constructor(
    private readonly store: Store,
    private readonly local: LocalTier | undefined,
    private readonly config: Config,
  ) {}

  /** Loads and fills keys whose grants the call holds. Only a background load has a `wrap`. */
  async load(call: Call, keys: Keys, wrap?: Wrapper): Promise<Values> {
    call.signal?.throwIfAborted();
    const run = new Run(call, keys, wrap ? "background" : "foreground", this.config, wrap);
    let loaded: Loaded;
    try {
      loaded = await run.result();
    } catch (error) {
      // Under a limit, a loader that can't hear of the abort still occupies the origin.
      const keepsLease = !call.signal?.aborted || (call.policy.limit && !run.listens);
      if (!run.abandoned) await this.store.release(call, keys, "backoff");
      else if (keepsLease) this.#overrun(call.handOver(keys, 0), keys, run);
      throw error;
    }
    await this.#fill(call, loaded);
    return valuesOf(loaded);
  }

  /** Reloads in the background, if there is room. The result has no values if that fails. */
  async loadLater(call: Call, keys: Keys): Promise<Values> {
    if (this.#background.size >= this.config.backgroundLoads) {
      await this.store.release(call, keys);
      return new Map();
    }
    // A short timeout is for the caller's sake, and must not stop every reload.
    const timeout = Math.max(call.policy.timeout, DEFAULT_TIMEOUT);
    const background = call.handOver(keys, timeout);
    const lease = Math.min(timeout, LONGEST_LEASE.ms);
    if (lease > Math.max(call.remaining(), call.policy.lease ?? 0)) {
      this.store.extend(background, lease);
    }
    const wrap = backgroundWrapper(this.config);
    // The loader's synchronous part must not delay the caller either.
    const reload: Promise<Values> = new Promise(setImmediate)
      .then(() => this.load(background, keys, wrap))
      .catch((error): Values => {
        this.config.log(`the background load of ${quoted(keys[0])} failed`, error);
        return new Map();
      })
      .finally(() => this.#background.delete(reload));
    this.#background.add(reload);
    return reload;
  }

  /** Waits for the background loads that are running. */
  async drain(): Promise<void> {
    await Promise.all(this.#background);
  }

  /** A load that outlasts its call keeps what is left of its lease until it ends. */
  #overrun(call: Call, keys: Keys, run: Run): void {
    void run.loaded.then(
      (loaded) => (run.listens ? this.store.release(call) : this.#fill(call, loaded)),
      () => this.store.release(call, keys, run.listens ? undefined : "backoff"),
    );
  }

  #fill(call: Call, loaded: Loaded): Promise<unknown> {
    const { local, store } = this;
    const fills: Promise<void>[] = [];
    for (const [key, { entry }] of loaded) {
      const fill = entry ? store.fill(call, key, entry) : store.release(call, [key], "pass");
      fills.push(local ? fill.then(() => local.forget(key)) : fill);
    }
    return fills.length === 1 ? (fills[0] as Promise<void>) : Promise.all(fills);
  }
}

/** Calls `aroundBackground` now. If that gives no wrapper, the work fails rather than run bare. */
export function backgroundWrapper({ aroundBackground }: Config): Wrapper {
  if (!aroundBackground) return unwrapped;
  try {
    const around = aroundBackground();
    if (typeof around !== "function") {
      throw mustBe("the result of aroundBackground", "a function", around);
    }
    // The outcome is the work's own, so that a wrapper that drops it can't make a key look absent.
    return async <T>(work: () => Promise<T>) => {
      let outcome: Promise<T> | undefined;
      await around(() => {
        outcome = work();
        // It is awaited below, but perhaps only after it has failed.
        outcome.catch(() => {});
        return outcome;
      });
      if (outcome) return outcome;
      throw new TypeError("the function that aroundBackground returned never called its load");
    };
  } catch (error) {
    return () => Promise.reject(error);
  }
}
