// The keys whose invalidation Redis missed.

import { BATCH, grouped } from "../batches.js";
import { messageOf, quoted, UnavailableError } from "../errors.js";
import type { LocalTier } from "../local/tier.js";
import type { Store } from "../store.js";
import { left, type Owed, type Refused, stricter } from "./owed.js";

export class PendingKeys {
  readonly #owed = new Map<string, Owed>();

  constructor(
    private readonly store: Store,
    private readonly local: LocalTier | undefined,
    private readonly refused: Refused,
  ) {}

  get size(): number {
    return this.#owed.size;
  }

  has(key: string): boolean {
    return this.#owed.size > 0 && this.#owed.has(key);
  }

  add(key: string, owed: Owed): void {
    this.#owed.set(key, stricter(owed, this.#owed.get(key) ?? owed));
  }

  /** Gives them all up, and returns their names for the log. */
  abandon(): string[] {
    const names = [...this.#owed.keys()].map((key) => quoted(key));
    this.#owed.clear();
    return names;
  }

  /** A primary gets one key first, so a client that queues for a dead one doesn't fill up. */
  async retry(): Promise<void> {
    const byPrimary = (key: string) => this.store.primaryOf(key);
    const rounds = grouped([...this.#owed.keys()], byPrimary, Infinity).map(async (keys) => {
      for (let size = 1; keys.length > 0; size = BATCH) {
        const answered = await Promise.all(keys.splice(0, size).map((key) => this.#send(key)));
        if (answered.includes(false)) return;
      }
    });
    await Promise.all(rounds);
  }

  /** False if Redis is still unavailable. */
  async #send(key: string): Promise<boolean> {
    const owed = this.#owed.get(key);
    if (!owed) return true;
    try {
      await this.store.invalidate(key, left(owed));
    } catch (error) {
      if (error instanceof UnavailableError) return false;
      // A key of another type holds no value of ours. Any other refusal may pass.
      if (!messageOf(error).includes("WRONGTYPE")) {
        this.refused(quoted(key), error);
        return true;
      }
    }
    this.local?.forget(key);
    // One that failed meanwhile may be for a later write.
    if (this.#owed.get(key) === owed) this.#owed.delete(key);
    return true;
  }
}
