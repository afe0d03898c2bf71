import type { Connection, Link } from "../link.js";

const IDLE_LIFE = 30_000;

/**
 * Lines are the connections that waiting blocks: at most `most` copies of the user's client, made on
 * demand. They close with that client, so they never keep a process alive.
 *
 * A line that was granted a token stays out until the token is settled. Before then the server would
 * refuse to block it, and closing it would release the lease.
 */
export class Lines {
  readonly #open = new Set<Connection>();
  readonly #idle = new Map<Connection, NodeJS.Timeout>();

  constructor(
    private readonly link: Link,
    private readonly most: number,
  ) {}

  take(): Connection | undefined {
    if (!this.link.isReady()) return undefined;
    for (const [line, timer] of this.#idle) {
      clearTimeout(timer);
      this.#idle.delete(line);
      return line;
    }
    if (!this.link.duplicate || this.#open.size >= this.most) return undefined;
    const line = this.link.duplicate();
    if (this.#open.size === 0) this.link.client.on(this.link.endEvent, this.close);
    this.#open.add(line);
    return line;
  }

  giveBack(line: Connection): void {
    if (!this.#open.has(line)) return;
    this.#idle.set(line, setTimeout(() => this.discard(line), IDLE_LIFE).unref());
  }

  discard(line: Connection): void {
    if (!this.#open.delete(line)) return;
    clearTimeout(this.#idle.get(line));
    this.#idle.delete(line);
    line.close();
    if (this.#open.size === 0) this.link.client.off(this.link.endEvent, this.close);
  }

  readonly close = (): void => {
    for (const line of this.#open) this.discard(line);
  };
}
