// Sets and invalidations, and retrying the invalidations that Redis missed.

import { BATCH, grouped } from "./batches.js";
import { messageOf, quoted, UnavailableError } from "./errors.js";
import type { LocalTier } from "./local.js";
import type { Config, Invalidation, Policy } from "./policy.js";
import type { Entry, Store } from "./store.js";

/** Between rounds of retries, in milliseconds. */
const PAUSE = 250;

/** The most keys that one line of the log names. */
const NAMED = 20;

/** An invalidation that has yet to land. Its stale window runs from when it was asked for. */
interface Owed {
  staleUntil: number;
  hold: number;
}

export class Writing {
  readonly #pending = new Map<string, Owed>();
  #lastRefusal = "";
  /** Set from when a round of retries is planned until it has ended. */
  #timer: NodeJS.Timeout | undefined;

  constructor(
    private readonly store: Store,
    private readonly local: LocalTier | undefined,
    private readonly config: Config,
  ) {}

  /** Whether the server may still hold a value that this process has invalidated. */
  isPending(key: string): boolean {
    return this.#pending.size > 0 && this.#pending.has(key);
  }

  /** A late retry could overwrite a newer value, so a set that fails becomes an invalidation. */
  async set(key: string, entry: Entry, policy: Policy): Promise<void> {
    try {
      await this.store.set(key, entry, policy);
    } catch (error) {
      if (!(error instanceof UnavailableError)) throw error;
      throw this.#postpone([key], { stale: 0, hold: 0 }, error, "the key's invalidation");
    } finally {
      this.local?.forget(key);
    }
  }

  /** How many of the keys existed. The commands all leave before the first reply is awaited. */
  async invalidate(keys: string[], how: Invalidation): Promise<number> {
    const outages = new Map<string, UnavailableError>();
    const refusals: unknown[] = [];
    let existed = 0;
    const sends = keys.map(async (key) => {
      try {
        if (await this.store.invalidate(key, how)) existed++;
      } catch (error) {
        if (error instanceof UnavailableError) outages.set(key, error);
        else refusals.push(error);
      }
      this.local?.forget(key);
    });
    await Promise.all(sends);
    const [outage] = outages.values();
    if (outage) throw this.#postpone([...outages.keys()], how, outage, "the invalidation");
    if (refusals.length > 0) throw refusals[0];
    return existed;
  }

  /** Makes one last try, and logs what remains. */
  async close(): Promise<void> {
    await this.#retryAll();
    clearTimeout(this.#timer);
    this.#timer = undefined;
    const keys = [...this.#pending.keys()];
    this.#pending.clear();
    if (keys.length === 0) return;
    const names = keys.slice(0, NAMED).map((key) => quoted(key));
    if (keys.length > NAMED) names.push(`and ${keys.length - NAMED} more`);
    this.config.log(`closed with invalidations that never reached Redis: ${names.join(", ")}`);
  }

  /** Queues the keys that fit, and returns the error that says what will happen. */
  #postpone(keys: string[], how: Invalidation, outage: UnavailableError, what: string): Error {
    let dropped = 0;
    const owed = { staleUntil: performance.now() + how.stale, hold: how.hold };
    for (const key of keys) {
      const earlier = this.#pending.get(key);
      if (!earlier && this.#pending.size >= this.config.pendingInvalidations) dropped++;
      else this.#pending.set(key, stricter(owed, earlier ?? owed));
    }
    this.#plan();
    const share = keys.length > 1 ? ` of ${dropped} of the keys` : "";
    const fate = dropped
      ? `the queue of pending invalidations is full, so ${what}${share} won't be retried`
      : `${what} will be retried in the background`;
    return new UnavailableError(`${outage.message}; ${fate}`, { cause: outage.cause });
  }

  #plan(): void {
    if (this.#timer || this.#pending.size === 0) return;
    const round = async () => {
      await this.#retryAll();
      this.#timer = undefined;
      this.#plan();
    };
    this.#timer = setTimeout(round, PAUSE).unref();
  }

  /** A primary gets one key first, so a client that queues for a dead one doesn't fill up. */
  async #retryAll(): Promise<void> {
    const byPrimary = (key: string) => this.store.primaryOf(key);
    const rounds = grouped([...this.#pending.keys()], byPrimary, Infinity).map(async (keys) => {
      for (let size = 1; keys.length > 0; size = BATCH) {
        const answered = await Promise.all(keys.splice(0, size).map((key) => this.#retry(key)));
        if (answered.includes(false)) return;
      }
    });
    await Promise.all(rounds);
  }

  /** False if Redis is still unavailable. */
  async #retry(key: string): Promise<boolean> {
    const owed = this.#pending.get(key);
    if (!owed) return true;
    try {
      const stale = Math.max(0, Math.round(owed.staleUntil - performance.now()));
      await this.store.invalidate(key, { stale, hold: owed.hold });
    } catch (error) {
      if (error instanceof UnavailableError) return false;
      // A key of another type holds no value of ours. Any other refusal may pass.
      if (!messageOf(error).includes("WRONGTYPE")) {
        const refusal = messageOf(error);
        if (refusal !== this.#lastRefusal) {
          this.config.log(`Redis refuses the retried invalidation of ${quoted(key)}`, error);
        }
        this.#lastRefusal = refusal;
        return true;
      }
    }
    this.local?.forget(key);
    // One that failed meanwhile may be for a later write.
    if (this.#pending.get(key) === owed) this.#pending.delete(key);
    return true;
  }
}

function stricter(one: Owed, other: Owed): Owed {
  const staleUntil = Math.min(one.staleUntil, other.staleUntil);
  return { staleUntil, hold: Math.max(one.hold, other.hold) };
}
