import { setImmediate } from "node:timers";
import type { Driver } from "../link/driver.js";

/**
 * Gathers the sends of one turn of the event loop into one write.
 *
 * With nothing under way they leave as soon as their callback has ended, so a lone call isn't delayed.
 * Otherwise they wait for the turn's other callbacks, unless the client will do that itself.
 */
export class Turn {
  #sends: (() => void)[] = [];
  #underWay = 0;

  constructor(private readonly driver: Driver) {}

  /** Settles as `send` does, which must not throw. */
  atEnd<T>(send: () => Promise<T>): Promise<T> {
    return new Promise((resolve, reject) => {
      const run = () => {
        this.#underWay++;
        send().then(
          (answer) => this.#settle(resolve, answer),
          (error) => this.#settle(reject, error),
        );
      };
      if (this.#sends.push(run) > 1) return;
      if (this.#underWay === 0 || this.driver.pipelines) process.nextTick(this.#end);
      else setImmediate(this.#end);
    });
  }

  #settle<T>(settle: (outcome: T) => void, outcome: T): void {
    this.#underWay--;
    settle(outcome);
  }

  readonly #end = (): void => {
    const sends = this.#sends;
    this.#sends = [];
    if (sends.length === 1) sends[0]?.();
    else this.driver.together(sends);
  };
}
