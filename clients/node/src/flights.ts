// How the callers of one process share work.
//
// One caller, the pilot, works while the rest follow. An outcome carries the tick at which it was
// known to be current, and only a caller that began before that tick may take it. A later caller
// may have seen an invalidation, from any process, that the outcome predates, so it flies again.

import type { Call, State } from "./call.js";
import { LATE, within } from "./timing.js";

export class Flight<T> {
  /** Until it is claimed. Whoever claims a flight must land it. */
  open = true;
  landed = false;
  outcome: T | undefined;
  asOf = 0;
  /** When the newest member began. */
  newest = 0;
  /** What the pilot is waiting for, which names a follower's error at its deadline. */
  state: State = "wait";
  #wake = () => {};
  readonly #landing = new Promise<void>((resolve) => {
    this.#wake = resolve;
  });

  land(outcome: T | undefined, asOf: number): void {
    Object.assign(this, { landed: true, outcome, asOf });
    this.#wake();
  }

  /** False if `ms` passed first. */
  async lands(ms: number, signal?: AbortSignal): Promise<boolean> {
    return (await within(this.#landing, ms, signal)) !== LATE;
  }
}

export class Flights<T> {
  readonly #open = new Map<string, Flight<T>>();

  /** What `pilot` returns if this caller runs it, or else the outcome that it follows. */
  async share(
    name: string,
    call: Call,
    key: string,
    pilot: (flight: Flight<T>) => Promise<T | undefined>,
  ): Promise<T> {
    for (;;) {
      const joined = this.#open.get(name);
      const flight = joined ?? new Flight<T>();
      flight.newest = Math.max(flight.newest, call.began);
      if (!joined) {
        this.#open.set(name, flight);
        try {
          const own = await pilot(flight);
          if (own !== undefined) return own;
        } finally {
          if (flight.open) this.claim(name)?.land(undefined, 0);
        }
      } else if (!(await flight.lands(call.remaining(), call.signal))) {
        throw call.expired(key, flight.state);
      }
      if (flight.outcome !== undefined && call.began < flight.asOf) return flight.outcome;
      // The newest member has the most time left, so it makes the best pilot.
      if (call.began < flight.newest) await new Promise(setImmediate);
    }
  }

  /** Closes the open flight of that name, if there is one, to new members. */
  claim(name: string): Flight<T> | undefined {
    const flight = this.#open.get(name);
    this.#open.delete(name);
    if (flight) flight.open = false;
    return flight;
  }
}
