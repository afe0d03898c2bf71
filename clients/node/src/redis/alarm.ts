import { LATE, LONGEST_TIMER } from "../timing.js";

/** The share of its time for which an alarm takes new waits. They end that much late at most. */
const SLACK = 1 / 32;

type Pass = (answer: unknown) => void;

/** As `within`, with one timer for all the waits that begin close together. A timer each is slow. */
export class Alarm {
  readonly closesAt: number;
  /** A wait that has ended leaves a gap. */
  readonly #waits: (Pass | undefined)[] = [];
  #waiting = 0;
  #timer: NodeJS.Timeout;

  constructor(ms: number, now: number) {
    const half = Math.min(Math.ceil((ms * (1 + SLACK)) / 2), LONGEST_TIMER);
    const ring = () => {
      for (const [at, pass] of this.#waits.entries()) if (this.#leave(at)) pass?.(LATE);
    };
    this.closesAt = now + ms * SLACK;
    this.#timer = setTimeout(() => {
      if (this.#waiting > 0) this.#timer = setTimeout(ring, half);
    }, half);
  }

  /** Calls one of the two, once. `pass` gets the answer or `LATE`. */
  watch(promise: Promise<unknown>, pass: Pass, fail: (error: unknown) => void): void {
    const at = this.#waits.push(pass) - 1;
    if (this.#waiting++ === 0) this.#timer.ref();
    promise.then(
      (answer) => this.#leave(at) && pass(answer),
      (error) => this.#leave(at) && fail(error),
    );
  }

  /** False if the wait had ended already. */
  #leave(at: number): boolean {
    if (!this.#waits[at]) return false;
    this.#waits[at] = undefined;
    if (--this.#waiting === 0) this.#timer.unref();
    return true;
  }
}
