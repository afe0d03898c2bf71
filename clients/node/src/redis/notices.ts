// What the servers say about local copies, passed on to the tier. See docs/inbox.md.

import { performance } from "node:perf_hooks";
import { Session } from "../local/session.js";
import type { LocalTier } from "../local/tier.js";
import type { Count, News } from "./commands.js";
import type { Server } from "./server.js";

export class Notices {
  /** The sessions of the open inboxes, by the server's number. */
  readonly #sessions = new Map<number, Session>();
  /** The number of each primary's session. */
  readonly #numbers = new Map<string, number>();
  readonly #prefixLength: number;

  constructor(
    private readonly server: Server,
    private readonly local: LocalTier,
  ) {
    this.#prefixLength = Buffer.byteLength(server.prefixed(""));
  }

  session(number: number): Session | undefined {
    return this.#sessions.get(number);
  }

  /** Takes the inbox's answer to a command that was sent at that time. */
  hear(primary: string, { session: number, count, keys }: News, sent: number): void {
    if (this.#numbers.get(primary) !== number) {
      this.lose(primary);
      this.#numbers.set(primary, number);
      this.#sessions.set(number, new Session());
    }
    const session = this.#sessions.get(number) as Session;
    const lapsed = performance.now() >= session.until;
    if (lapsed || count - session.count > keys.length) session.endCopies();
    for (const key of keys) this.local.forget(key.toString("utf8", this.#prefixLength));
    session.count = count;
    session.until = sent + this.server.config.localTtl;
  }

  /** The primary's inbox is gone. */
  lose(primary: string): void {
    const number = this.#numbers.get(primary);
    if (number === undefined) return;
    this.#sessions.get(number)?.endCopies();
    this.#sessions.delete(number);
    this.#numbers.delete(primary);
  }

  /** Holds copies back until the notices of this process's own invalidation have arrived. */
  expect(counts: Count[]): void {
    for (const [number, session] of this.#sessions) {
      const named = counts.filter((each) => each.session === number).map(({ count }) => count);
      if (named.length === 0) session.endCopies();
      else session.awaited = Math.max(session.awaited, ...named);
    }
  }

  /** The client may now be talking to another primary than the inbox is, or to another database. */
  readonly doubt = (): void => this.local.clear();
}
