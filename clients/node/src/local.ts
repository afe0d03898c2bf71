import { LRUCache } from "lru-cache";

/**
 * The in-process tier. It keeps a fresh reply for its `ms` or for `ttl`, whichever is shorter, and
 * holds bytes, so callers never share a mutable value.
 *
 * Time counts from before the command was sent. A reply is not kept if this process changed any key
 * since then, because it may be older than the change.
 */
export class LocalTier {
  readonly #copies: LRUCache<string, { data: Buffer | null }>;
  #changed = 0;

  constructor(
    size: number,
    private readonly ttl: number,
  ) {
    // The default resolution caches the clock, which stands still while the event loop is busy.
    this.#copies = new LRUCache({ max: size, ttl, ttlResolution: 0 });
  }

  get(key: string): { data: Buffer | null } | undefined {
    return this.#copies.get(key);
  }

  keep(key: string, data: Buffer | null, ms: number, sent: number): void {
    if (ms === 0 || sent <= this.#changed) return;
    // A reply is a view of the socket's whole read buffer, which a kept view would keep alive.
    const copy = { data: data && Buffer.from(data) };
    this.#copies.set(key, copy, { ttl: ms < 0 ? this.ttl : Math.min(this.ttl, ms), start: sent });
  }

  forget(key: string): void {
    this.#changed = performance.now();
    this.#copies.delete(key);
  }
}
