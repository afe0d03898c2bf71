import { grouped } from "../batches.js";
import type { Call, Grant, Keys, Replies, Reply, ReplySink } from "../call.js";
import { messageOf, quoted, UnavailableError } from "../errors.js";
import type { Command, Driver } from "../link/driver.js";
import { isUnwritable } from "../link/faults.js";
import type { LocalTier } from "../local/tier.js";
import { type Config, guardedItem, type Invalidation, type Policy } from "../policy.js";
import { type Build, type Clock, type Ending, type Entry, Store } from "../store.js";
import * as commands from "./commands.js";
import { Inboxes } from "./inboxes.js";
import { Notices } from "./notices.js";
import { Reads } from "./reads.js";
import { Server } from "./server.js";
import { invalidateTags } from "./tags.js";
import { Tickets } from "./tickets.js";

/** The store that is a server with the module. */
export class RedisStore extends Store {
  readonly clock: Clock = performance;
  readonly client: object;
  readonly prefix: string;
  protected readonly server: Server;
  readonly #tickets: Tickets;
  readonly #notices: Notices | undefined;
  readonly #inboxes: Inboxes;
  readonly #reads: Reads;

  constructor(driver: Driver, config: Config, local: LocalTier | undefined) {
    super();
    this.client = driver.client;
    this.prefix = config.prefix;
    this.server = new Server(driver, config);
    this.#tickets = new Tickets(this.server);
    this.#notices = local && new Notices(this.server, local);
    this.#inboxes = new Inboxes(this.server, this.#tickets, this.#notices);
    this.#reads = new Reads(this.server, this.#tickets, this.#inboxes);
  }

  read(call: Call, keys: Keys, replies: ReplySink): Promise<unknown> | undefined {
    return this.#reads.read(call, keys, replies);
  }

  wait(call: Call, ms: number): Promise<Replies> {
    return this.#tickets.wait(call, ms);
  }

  withdraw(call: Call): void {
    this.#tickets.withdrawAll(call);
  }

  async get(call: Call, key: string, fresh: boolean): Promise<Reply> {
    const get = commands.get(this.server.prefixed(key), fresh);
    return commands.parseReply(await this.server.attempt(key, get, call));
  }

  extend(call: Call, ms: number): void {
    for (const [key, { token }] of call.grants) {
      this.server.notify(key, commands.extend(this.server.prefixed(key), token, ms));
    }
  }

  async fill(call: Call, key: string, entry: Entry): Promise<void> {
    const { token, ticket } = call.grants.get(key) as Grant;
    try {
      const ms = await this.server.gather(key, this.#spellFill(key, entry, call.policy, token));
      call.grants.delete(key);
      if (ticket !== undefined) this.#tickets.forget(ticket);
      if (Number(ms) === 0) this.server.config.report("fill_refused", key);
    } catch (error) {
      this.server.config.report("fill_refused", key, error);
      if (entry.tags.length > 0 && !(error instanceof UnavailableError)) this.#logTags(key, error);
      // After a protocol error, as for a value that is too large, the server hangs up. A release
      // that the client has already written to that connection is lost.
      const hangsUp = messageOf(error).includes("Protocol error");
      const passed = this.release(call, [key], "pass", hangsUp);
      // The caller shouldn't wait a second time for a server that is down.
      if (!isOutage(error)) await passed;
    }
  }

  /** The read can't see that the tags will be refused, so nothing else shows the mistake. */
  #logTags(key: string, error: unknown): void {
    this.server.config.logOnce(
      "refused tags",
      `Redis refuses to store ${quoted(key)} with its tags`,
      error,
    );
  }

  async release(
    call: Call,
    keys = [...call.grants.keys()],
    ending?: Ending,
    triesTwice = false,
  ): Promise<void> {
    const releases = keys.map(async (key) => {
      const { token, ticket } = call.grants.get(key) as Grant;
      call.grants.delete(key);
      const send = () => this.server.run(commands.release, key, token, call.policy, ending);
      try {
        await (triesTwice ? send().catch(send) : send());
        if (ticket !== undefined) this.#tickets.forget(ticket);
      } catch {
        // A server that refuses writes still takes this. Without a ticket, the lease runs out.
        if (ticket !== undefined) this.#tickets.withdraw([{ number: ticket, key }]);
      }
    });
    await Promise.all(releases);
  }

  async set(key: string, entry: Entry, policy: Policy): Promise<void> {
    await this.server.send(key, this.#spellFill(key, entry, policy));
  }

  #spellFill(key: string, entry: Entry, policy: Policy, token?: Buffer): Command {
    const tags = entry.tags.map((tag) => this.server.prefixed(tag));
    return commands.fill(this.server.prefixed(key), entry, policy, tags, token);
  }

  async invalidate(key: string, how: Invalidation): Promise<boolean> {
    return Number(await this.server.run(commands.invalidate, key, how)) === 1;
  }

  async invalidateTags(tags: Keys, how: Invalidation, reached: Set<string>): Promise<void> {
    const id = this.#notices && this.#tickets.inboxId;
    const counts = await invalidateTags(this.server, tags, how, reached, id);
    this.#notices?.expect(counts);
  }

  primaryOf(key: string): string {
    return this.server.primary(key);
  }

  protected readAsksFilter(call: Call, key: string): boolean {
    return this.#reads.asksFilter(call, key);
  }

  /** Asks the filter where the read couldn't. */
  async rejected(call: Call, keys: string[]): Promise<string[]> {
    const { guard } = call.policy;
    if (!guard) return [];
    const absent: string[] = [];
    const unasked = keys.filter((key) => !this.readAsksFilter(call, key));
    for (const batch of grouped(unasked, () => 0)) {
      const items = batch.map((key) => guardedItem(guard, key));
      const check = commands.check(this.server.prefixed(guard.filter), items);
      const verdicts = (await this.server.attempt(guard.filter, check)) as unknown[] | undefined;
      absent.push(...batch.filter((_, at) => Number(verdicts?.[at]) === 0));
    }
    return absent;
  }

  async addToFilter(name: string, items: (string | Buffer)[]): Promise<void> {
    const answers = (await this.server.run(commands.add, name, items)) as unknown[];
    for (const answer of answers) if (answer instanceof Error) throw answer;
  }

  /** The build belongs to the inbox, so that a dead builder is replaced at once. */
  async beginFilter(name: string, build: Build): Promise<Buffer | null> {
    // An inbox can't be opened before the client has connected, which any command waits for.
    if (!this.server.driver.isReady()) await this.server.run(commands.describe, name);
    const id = (await this.#inboxes.open(name)) && this.#tickets.inboxId;
    const begin = (inbox?: string) => this.server.run(commands.begin, name, build, inbox);
    const token = await begin(id).catch((error) => {
      if (commands.isNoSuchInbox(error)) return begin();
      // The build may have begun, and without its token only this can end it.
      if (id && isOutage(error)) this.#inboxes.drop(this.server.primary(name));
      throw error;
    });
    return token as Buffer | null;
  }

  async commitFilter(name: string, token: Buffer): Promise<boolean> {
    return Number(await this.server.run(commands.commit, name, token)) === 1;
  }

  async abortFilter(name: string, token: Buffer): Promise<void> {
    await this.server.run(commands.abort, name, token).catch(() => {});
  }

  close(): void {
    this.#inboxes.close();
    this.server.close();
  }
}

const isOutage = (error: unknown) =>
  error instanceof UnavailableError && !isUnwritable(error.cause);
