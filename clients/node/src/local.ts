import { LRUCache } from "lru-cache";
import type { Reply } from "./call.js";
import type { Clock } from "./store.js";

interface Copy {
  data: Buffer | null;
  until: number;
}

/**
 * The in-process tier. It keeps a fresh reply for its `ms` or for `ttl`, whichever is shorter, and
 * holds bytes, so callers never share a mutable value.
 *
 * Time counts from before the command was sent. A reply is not kept if this process changed any key
 * since then, because it may be older than the change.
 */
export class LocalTier {
  readonly #copies: LRUCache<string, Copy>;
  #changed = -Infinity;

  constructor(
    size: number,
    private readonly ttl: number,
    private readonly clock: Clock,
  ) {
    this.#copies = new LRUCache({ max: size });
  }

  get(key: string): Copy | undefined {
    const copy = this.#copies.get(key);
    if (!copy || this.clock.now() < copy.until) return copy;
    this.#copies.delete(key);
    return undefined;
  }

  keep(key: string, { state, data, ms }: Reply, sent: number): void {
    if (state === "stale" || ms === 0 || sent <= this.#changed) return;
    const until = sent + (ms < 0 ? this.ttl : Math.min(this.ttl, ms));
    // A reply is a view of the socket's whole read buffer, which a kept view would keep alive.
    this.#copies.set(key, { data: data && Buffer.from(data), until });
  }

  clear(): void {
    this.#changed = this.clock.now();
    this.#copies.clear();
  }

  forget(key: string): void {
    this.#changed = this.clock.now();
    this.#copies.delete(key);
  }
}
