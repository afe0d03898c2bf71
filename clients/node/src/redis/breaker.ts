import { performance } from "node:perf_hooks";

/**
 * One primary's circuit breaker. It opens after `threshold` failures in a row, then admits one probe
 * every `cooldown` ms.
 */
export class Breaker {
  #failures = 0;
  #retryAt = 0;
  /** When the latest reply came, and when its command had been sent. */
  #heardAt = -Infinity;
  #askedAt = 0;
  #silentSince = Infinity;

  constructor(
    private readonly threshold: number,
    private readonly cooldown: number,
  ) {}

  admits(): boolean {
    if (this.#failures < this.threshold) return true;
    if (performance.now() < this.#retryAt) return false;
    this.#retryAt = performance.now() + this.cooldown;
    return true;
  }

  /** True if this failure opened it. */
  failed(): boolean {
    this.#retryAt = performance.now() + this.cooldown;
    return ++this.#failures === this.threshold;
  }

  /** True if this success closed it. */
  succeeded(): boolean {
    const wasOpen = this.#failures >= this.threshold;
    this.#failures = 0;
    return wasOpen;
  }

  /** Notes a reply, however late, to a command that was sent at that time. */
  heard(sent: number): void {
    this.#heardAt = performance.now();
    this.#askedAt = sent;
    this.#silentSince = Infinity;
  }

  /** Whether a command is merely behind earlier ones, which were answered in the last `ms`. */
  isBacklogged(sent: number, ms: number): boolean {
    return this.#askedAt <= sent && performance.now() - this.#heardAt < ms;
  }

  /** Notes a command that its caller gave up on. Returns the length of the silence. */
  silence(waited: number): number {
    this.#silentSince = Math.min(this.#silentSince, performance.now() - waited);
    return performance.now() - Math.max(this.#silentSince, this.#heardAt);
  }
}
