/** What `within` resolves to when the time passes first. */
export const LATE = Symbol("late");

export const LONGEST_TIMER = 2 ** 31 - 1;

/**
 * Settles as `promise` does, unless `ms` pass or `signal` aborts first.
 *
 * The time runs in two halves. Timers fire before sockets are read, so with a single timer one
 * stall of the event loop would pass for an outage of Redis.
 */
export function within<T>(
  promise: Promise<T>,
  ms: number,
  signal?: AbortSignal,
): Promise<T | typeof LATE> {
  return new Promise((resolve, reject) => {
    const end = () => {
      clearTimeout(timer);
      signal?.removeEventListener("abort", abort);
    };
    const pass = (result: T | typeof LATE) => {
      end();
      resolve(result);
    };
    const fail = (error: unknown) => {
      end();
      reject(error);
    };
    const abort = () => fail(signal?.reason);
    const half = Math.min(Math.ceil(ms / 2), LONGEST_TIMER);
    let timer = setTimeout(() => {
      timer = setTimeout(pass, half, LATE);
    }, half);
    promise.then(pass, fail);
    if (signal?.aborted) abort();
    else signal?.addEventListener("abort", abort);
  });
}

/**
 * A semaphore that serves its newest waiter first. When demand outruns the slots, the oldest is always
 * about to expire, so serving in order would spend every slot on a call that fails.
 */
export class Slots {
  #free: number;
  readonly #waiting = new Set<() => void>();
  /** Newest last. It may still hold some that have left. */
  #stack: (() => void)[] = [];

  constructor(count: number) {
    this.#free = count;
  }

  /** False if `ms` passed first. */
  async take(ms: number, signal?: AbortSignal): Promise<boolean> {
    if (this.#free > 0) {
      this.#free--;
      return true;
    }
    let grant = () => {};
    const turn = new Promise<void>((resolve) => {
      grant = resolve;
    });
    this.#waiting.add(grant);
    this.#stack.push(grant);
    if (this.#stack.length > 2 * this.#waiting.size) this.#stack = [...this.#waiting];
    let taken = false;
    try {
      taken = (await within(turn, ms, signal)) !== LATE;
      return taken;
    } finally {
      if (!this.#waiting.delete(grant) && !taken) this.release();
    }
  }

  release(): void {
    let next = this.#stack.pop();
    while (next && !this.#waiting.delete(next)) next = this.#stack.pop();
    if (next) next();
    else this.#free++;
  }
}
