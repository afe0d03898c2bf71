import type { Driver } from "../link/driver.js";

/** Holds sends back until the end of the event loop's turn, so that they leave in one write. */
export class Turn {
  #sends: (() => void)[] = [];

  constructor(private readonly driver: Driver) {}

  /** Settles as `send` does, which must not throw. */
  atEnd<T>(send: () => Promise<T>): Promise<T> {
    return new Promise((resolve, reject) => {
      const run = () => void send().then(resolve, reject);
      if (this.#sends.push(run) === 1) this.driver.defer(this.#end);
    });
  }

  readonly #end = (): void => {
    const sends = this.#sends;
    this.#sends = [];
    if (sends.length === 1) sends[0]?.();
    else this.driver.together(sends);
  };
}
