import { grouped } from "../batches.js";
import type { Call, Reply } from "../call.js";
import { UnavailableError } from "../errors.js";
import type { Report } from "../events.js";
import type { Link } from "../link.js";
import { type Config, guardedItem, type Invalidation, type Policy } from "../policy.js";
import { type Clock, type Entry, type FilterShape, Store } from "../store.js";
import * as commands from "./commands.js";
import { Leases } from "./leases.js";
import { Server } from "./server.js";
import { Waiting } from "./waiting.js";

/** The store that is a server with the module. */
export class RedisStore extends Store {
  readonly clock: Clock = performance;
  readonly client: object;
  readonly prefix: string;
  readonly #server: Server;
  readonly #waiting: Waiting;
  readonly #leases: Leases;

  constructor(link: Link, config: Config, report: Report) {
    super();
    this.client = link.client;
    this.prefix = config.prefix;
    this.#server = new Server(link, config, report);
    this.#waiting = new Waiting(this.#server, config, report);
    this.#leases = new Leases(this.#server, this.#waiting, report);
  }

  read(call: Call, key: string): Promise<Reply> {
    return this.#server.read(call, key, this.#server.readCommand(call, key));
  }

  readMany(call: Call, keys: string[]): Promise<Map<string, Reply>> {
    return this.#server.readMany(call, keys);
  }

  wait(call: Call, key: string, last: Reply): Promise<Reply> {
    return this.#waiting.wait(call, key, last);
  }

  get(call: Call, key: string, fresh: boolean): Promise<Reply> {
    return this.#server.read(call, key, commands.get(this.#server.prefixed(key), fresh));
  }

  seize(call: Call, key: string): Promise<Reply> {
    return this.#server.ask(call, key, commands.refreshing(this.#server.readCommand(call, key)));
  }

  keep(call: Call, keys: string[]): () => void {
    return this.#leases.keep(call, keys);
  }

  detach(call: Call): void {
    this.#leases.detach(call);
  }

  fill(call: Call, key: string, entry: Entry, began: number): Promise<void> {
    return this.#leases.fill(call, key, entry, began);
  }

  release(call: Call, keys = [...call.grants.keys()], backoff = 0): Promise<void> {
    return this.#leases.release(call, keys, backoff);
  }

  async set(key: string, entry: Entry, policy: Policy): Promise<void> {
    await this.#server.run(commands.fill, key, entry, policy);
  }

  async invalidate(key: string, how: Invalidation): Promise<boolean> {
    return Number(await this.#server.run(commands.invalidate, key, how)) === 1;
  }

  async discard(key: string, data: Buffer): Promise<void> {
    await this.#server.run(commands.discard, key, data);
  }

  primaryOf(key: string): string {
    return this.#server.primary(key);
  }

  /** Asks the filter where the read couldn't. */
  async rejected(call: Call, keys: string[]): Promise<string[]> {
    const { guard } = call.policy;
    if (!guard) return [];
    const absent: string[] = [];
    const unasked = keys.filter((key) => !this.#server.guards(call, key));
    for (const batch of grouped(unasked, () => 0)) {
      if (!this.#server.admits(guard.filter)) break;
      const items = batch.map((key) => guardedItem(guard, key));
      try {
        const verdicts = (await this.#server.run(commands.check, guard.filter, items)) as unknown[];
        absent.push(...batch.filter((_, at) => Number(verdicts[at]) === 0));
      } catch (error) {
        if (!(error instanceof UnavailableError)) throw error;
      }
    }
    return absent;
  }

  async addToFilter(name: string, items: (string | Buffer)[]): Promise<void> {
    const answers = (await this.#server.run(commands.add, name, items)) as unknown[];
    for (const answer of answers) if (answer instanceof Error) throw answer;
  }

  async beginFilter(name: string, shape: FilterShape, timeout: number): Promise<Buffer> {
    return (await this.#server.run(commands.begin, name, shape, timeout)) as Buffer;
  }

  async commitFilter(name: string, token: Buffer): Promise<boolean> {
    return Number(await this.#server.run(commands.commit, name, token)) === 1;
  }

  async isTrusted(name: string): Promise<boolean> {
    return commands.parseTrust(await this.#server.run(commands.describe, name));
  }

  close(): void {
    this.#waiting.lines.close();
    this.#server.link.close();
  }
}
