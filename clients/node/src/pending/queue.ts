// The bounded queue of invalidations that Redis missed, and when they are retried.

import { messageOf, UnavailableError } from "../errors.js";
import type { LocalTier } from "../local/tier.js";
import type { Config } from "../policy.js";
import type { Store } from "../store.js";
import { PendingKeys } from "./keys.js";
import type { Owed, Refused } from "./owed.js";
import { type OwedTag, PendingTags } from "./tags.js";

/** Between rounds of retries, in milliseconds. */
const PAUSE = 250;

/** The most keys and tags that one line of the log names. */
const NAMED = 20;

interface Ledger<T> {
  has(name: string): boolean;
  add(name: string, owed: T): void;
}

export class Pending {
  readonly #keys: PendingKeys;
  readonly #tags: PendingTags;
  #lastRefusal = "";
  /** Set from when a round of retries is planned until it has ended. */
  #timer: NodeJS.Timeout | undefined;

  constructor(
    store: Store,
    local: LocalTier | undefined,
    private readonly config: Config,
  ) {
    const refused: Refused = (subject, error) => this.#logRefusal(subject, error);
    this.#keys = new PendingKeys(store, local, refused);
    this.#tags = new PendingTags(store, local, refused);
  }

  /** Whether the server may still hold, in this key, a value that this process has invalidated. */
  covers(key: string): boolean {
    return this.#keys.has(key) || this.#tags.mayCover(key);
  }

  /** Queues the keys that fit, and returns the error that says what will happen. */
  addKeys(keys: string[], owed: Owed, outage: UnavailableError, what: string): Error {
    return withFate(outage, what, this.#add(this.#keys, keys, owed), keys.length > 1 && "keys");
  }

  /** As `addKeys`. */
  addTags(tags: string[], owed: OwedTag, outage: UnavailableError): Error {
    const dropped = this.#add(this.#tags, tags, owed);
    return withFate(outage, "the invalidation", dropped, tags.length > 1 && "tags");
  }

  /** Makes one last try, and logs what remains. */
  async close(): Promise<void> {
    await this.#retry();
    clearTimeout(this.#timer);
    this.#timer = undefined;
    const all = [...this.#keys.abandon(), ...this.#tags.abandon()];
    if (all.length === 0) return;
    const names = all.slice(0, NAMED);
    if (all.length > NAMED) names.push(`and ${all.length - NAMED} more`);
    this.config.log(`closed with invalidations that never reached Redis: ${names.join(", ")}`);
  }

  get #size(): number {
    return this.#keys.size + this.#tags.size;
  }

  /** Returns how many didn't fit. */
  #add<T>(ledger: Ledger<T>, names: string[], owed: T): number {
    let dropped = 0;
    for (const name of names) {
      if (ledger.has(name) || this.#size < this.config.pendingInvalidations) ledger.add(name, owed);
      else dropped++;
    }
    this.#plan();
    return dropped;
  }

  #plan(): void {
    if (this.#timer || this.#size === 0) return;
    const round = async () => {
      await this.#retry();
      this.#timer = undefined;
      this.#plan();
    };
    this.#timer = setTimeout(round, PAUSE).unref();
  }

  async #retry(): Promise<void> {
    await Promise.all([this.#keys.retry(), this.#tags.retry()]);
  }

  #logRefusal(subject: string, error: unknown): void {
    const refusal = messageOf(error);
    if (refusal !== this.#lastRefusal) {
      this.config.log(`Redis refuses the retried invalidation of ${subject}`, error);
    }
    this.#lastRefusal = refusal;
  }
}

/** The outage's error, saying what will happen. `several` is the noun, if there was more than one. */
function withFate(
  outage: UnavailableError,
  what: string,
  dropped: number,
  several: string | false,
): Error {
  const share = several ? ` of ${dropped} of the ${several}` : "";
  const fate = dropped
    ? `the queue of pending invalidations is full, so ${what}${share} won't be retried`
    : `${what} will be retried in the background`;
  return new UnavailableError(`${outage.message}; ${fate}`, { cause: outage.cause });
}
