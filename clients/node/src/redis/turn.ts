import process from "node:process";
import { setImmediate } from "node:timers";
import type { Driver } from "../link/driver.js";

/**
 * Gathers the sends of one turn of the event loop into one write.
 *
 * With nothing under way they leave as soon as their callback has ended, so a lone call isn't delayed.
 * Otherwise they wait for the turn's other callbacks, unless the client will do that itself.
 */
export class Turn {
  /** How many commands await their reply. */
  underWay = 0;
  #sends: (() => void)[] = [];

  constructor(private readonly driver: Driver) {}

  /** `send` must not throw. */
  atEnd(send: () => void): void {
    if (this.#sends.push(send) > 1) return;
    if (this.underWay === 0 || this.driver.pipelines) process.nextTick(this.#end);
    else setImmediate(this.#end);
  }

  readonly #end = (): void => {
    const sends = this.#sends;
    this.#sends = [];
    if (sends.length === 1) sends[0]?.();
    else this.driver.together(sends);
  };
}
