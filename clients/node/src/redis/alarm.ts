import { LATE, LONGEST_TIMER } from "../timing.js";

/** The share of its time for which an alarm takes new waits. They end that much late at most. */
const SLACK = 1 / 32;

/** As `within`, with one timer for all the waits that begin close together. A timer each is slow. */
export class Alarm {
  readonly closesAt: number;
  readonly #waits = new Set<(late: typeof LATE) => void>();
  #timer: NodeJS.Timeout;

  constructor(ms: number, now: number) {
    const half = Math.min(Math.ceil((ms * (1 + SLACK)) / 2), LONGEST_TIMER);
    const ring = () => {
      for (const end of this.#waits) end(LATE);
    };
    this.closesAt = now + ms * SLACK;
    this.#timer = setTimeout(() => {
      if (this.#waits.size > 0) this.#timer = setTimeout(ring, half);
    }, half);
  }

  within<T>(promise: Promise<T>): Promise<T | typeof LATE> {
    return new Promise((resolve, reject) => {
      if (this.#waits.add(resolve).size === 1) this.#timer.ref();
      promise.then(
        (answer) => {
          this.#leave(resolve);
          resolve(answer);
        },
        (error) => {
          this.#leave(resolve);
          reject(error);
        },
      );
    });
  }

  #leave(wait: (late: typeof LATE) => void): void {
    this.#waits.delete(wait);
    if (this.#waits.size === 0) this.#timer.unref();
  }
}
