// A shield for an application's tests: no server, and a clock that the test moves.

import { type Duration, milliseconds } from "./durations.js";
import { MemoryStore } from "./memory.js";
import type { Settings } from "./options.js";
import type { Traits } from "./results.js";
import { Shield } from "./shield.js";

/** Stands still until it is advanced. */
export class FakeClock {
  #now = 0;

  now(): number {
    return this.#now;
  }

  advance(duration: Duration): void {
    this.#now += milliseconds("the duration", duration);
  }
}

/**
 * It has values, negative entries, expiry, stale windows, invalidation, tags and filters. It has no
 * waiting, limits, backoff, jitter or early refresh, and `timeout` runs in real time.
 */
export class FakeShield<C = unknown, M = unknown, G = unknown> extends Shield<C, M, G> {
  readonly clock: FakeClock;

  constructor(settings?: Settings & Traits<C, M, G>) {
    const clock = new FakeClock();
    super(new MemoryStore(clock), settings);
    this.clock = clock;
  }
}
