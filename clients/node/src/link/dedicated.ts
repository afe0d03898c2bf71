import { type Arg, addressOf, type Command, type Driver, type Open, type Wire } from "./driver.js";

interface Line {
  readonly wire: Promise<Wire>;
  readonly life: AbortController;
  database?: number;
}

/** Neither library tells what a client has selected, so the server is asked. */
async function databaseOf(send: Wire): Promise<number> {
  return Number(/ db=(\d+)/.exec(`${await send(["CLIENT", "INFO"])}`)?.[1]);
}

/**
 * One connection of our own to each primary, opened on first use, in the client's database.
 * It follows no redirect and never reconnects: after a failure, close it and make another.
 *
 * An idle node-redis connection lets the process exit. ioredis and node-redis's Sentinel offer no
 * way to do that, for the user's client either, so close this at the client's `endEvent`.
 */
export class Dedicated {
  readonly #lines = new Map<string, Line>();
  #closed = false;

  constructor(
    private readonly driver: Driver,
    private readonly open: Open,
  ) {}

  async send(key: Arg, command: Command): Promise<unknown> {
    if (this.#closed) throw new Error("the connection is closed");
    const line = this.#lineTo(key);
    const wire = await line.wire;
    if (this.driver.selects) {
      const wanted = await databaseOf((info) => this.driver.send(key, info));
      line.database ??= await databaseOf(wire);
      if (wanted !== line.database) await wire(["SELECT", `${wanted}`]);
      line.database = wanted;
    }
    return wire(command);
  }

  close(): void {
    this.#closed = true;
    for (const { life } of this.#lines.values()) life.abort();
  }

  #lineTo(key: Arg): Line {
    const address = addressOf(this.driver, key);
    let line = this.#lines.get(address);
    if (!line) {
      const life = new AbortController();
      line = { life, wire: this.open(key, life.signal) };
      this.#lines.set(address, line);
    }
    return line;
  }
}
