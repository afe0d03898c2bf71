// Sets and invalidations. Those that Redis misses go to the queue of pending invalidations.

import type { Keys } from "./call.js";
import { UnavailableError } from "./errors.js";
import type { LocalTier } from "./local/tier.js";
import { owing } from "./pending/owed.js";
import type { Pending } from "./pending/queue.js";
import type { Invalidation, Policy } from "./policy.js";
import type { Entry, Store } from "./store.js";

export class Writing {
  constructor(
    private readonly store: Store,
    private readonly local: LocalTier | undefined,
    private readonly pending: Pending,
  ) {}

  /** A late retry could overwrite a newer value, so a set that fails becomes an invalidation. */
  async set(key: string, entry: Entry, policy: Policy): Promise<void> {
    try {
      await this.store.set(key, entry, policy);
    } catch (error) {
      if (!(error instanceof UnavailableError)) throw error;
      const owed = owing({ stale: 0, hold: 0 });
      throw this.pending.addKeys([key], owed, error, "the key's invalidation");
    } finally {
      this.local?.forget(key);
    }
  }

  /** How many of the keys existed. The commands all leave before the first reply is awaited. */
  async invalidate(keys: string[], how: Invalidation): Promise<number> {
    const owed = owing(how);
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
    if (outage) throw this.pending.addKeys([...outages.keys()], owed, outage, "the invalidation");
    if (refusals.length > 0) throw refusals[0];
    return existed;
  }

  async invalidateTags(tags: string[], how: Invalidation): Promise<void> {
    if (tags.length === 0) return;
    const owed = { ...owing(how), reached: new Set<string>() };
    try {
      await this.store.invalidateTags(tags as Keys, how, owed.reached);
    } catch (error) {
      this.local?.clear();
      throw error instanceof UnavailableError ? this.pending.addTags(tags, owed, error) : error;
    }
  }
}
