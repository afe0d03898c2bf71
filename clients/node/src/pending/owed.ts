import type { Invalidation } from "../policy.js";

/** An invalidation that has yet to land. Its stale window runs from when it was asked for. */
export interface Owed {
  staleUntil: number;
  hold: number;
}

/** Hears that Redis answered a retry with an error. */
export type Refused = (subject: string, error: unknown) => void;

export function owing({ stale, hold }: Invalidation): Owed {
  return { staleUntil: performance.now() + stale, hold };
}

export function left({ staleUntil, hold }: Owed, now = performance.now()): Invalidation {
  return { stale: Math.max(0, Math.round(staleUntil - now)), hold };
}

export function stricter(one: Owed, other: Owed): Owed {
  const staleUntil = Math.min(one.staleUntil, other.staleUntil);
  return { staleUntil, hold: Math.max(one.hold, other.hold) };
}
