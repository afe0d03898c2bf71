import { tick } from "../call.js";

/** One server's promise to announce the end of the copies that it has allowed. */
export class Session {
  /** Only a read that began after this tick gives a copy. */
  since = tick();
  /** The time until which the promise is known to hold. */
  until = -Infinity;
  /** How many notices have arrived. */
  count = 0;
  /** The count that includes this process's own invalidations of tags. */
  awaited = 0;

  /** Ends its copies, and those of the reads under way. */
  endCopies(): void {
    this.since = tick();
  }
}

/** A server's permission to copy a reply for `ms`. */
export interface Permit {
  session: Session;
  ms: number;
}
