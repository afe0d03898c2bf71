/** A primary that was replaced never answers again, so its record has to lapse. */
const FORGET_AFTER = 60_000;

interface Trouble {
  failures: number;
  retryAt: number;
  silentSince: number;
}

/**
 * A circuit breaker for each primary, so that one dead shard sends only its keys to the origin.
 * It opens after `failures` failures in a row, then admits one probe every `cooldown` ms.
 */
export class Breaker {
  readonly #troubles = new Map<string, Trouble>();

  constructor(
    private readonly failures: number,
    private readonly cooldown: number,
  ) {}

  get troubled(): boolean {
    return this.#troubles.size > 0;
  }

  admits(primary: string): boolean {
    const trouble = this.#troubles.get(primary);
    if (!trouble || trouble.failures < this.failures) return true;
    if (performance.now() < trouble.retryAt) return false;
    trouble.retryAt = performance.now() + this.cooldown;
    return true;
  }

  /** True if this failure opened it. */
  failed(primary: string): boolean {
    const trouble = this.#troubleOf(primary);
    trouble.retryAt = performance.now() + this.cooldown;
    return ++trouble.failures === this.failures;
  }

  /** Notes a command that its caller gave up on. Returns the length of the silence. */
  silence(primary: string, waited: number): number {
    const trouble = this.#troubleOf(primary);
    trouble.silentSince = Math.min(trouble.silentSince, performance.now() - waited);
    return performance.now() - trouble.silentSince;
  }

  /** True if this success closed it. */
  succeeded(primary: string): boolean {
    const wasOpen = (this.#troubles.get(primary)?.failures ?? 0) >= this.failures;
    const lapsed = performance.now() - FORGET_AFTER;
    for (const [name, { retryAt }] of this.#troubles) {
      if (name === primary || retryAt < lapsed) this.#troubles.delete(name);
    }
    return wasOpen;
  }

  #troubleOf(primary: string): Trouble {
    const trouble = this.#troubles.get(primary) ?? {
      failures: 0,
      retryAt: 0,
      silentSince: Infinity,
    };
    this.#troubles.set(primary, trouble);
    return trouble;
  }
}
