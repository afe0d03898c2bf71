// One connection of our own to each primary, on which answers to tickets and notices arrive.
//
// Neither its socket nor its timer keeps the process alive. A waiting call's own timer does.

import type { Call } from "../call.js";
import { ignore, type Wire } from "../link/driver.js";
import type { Permit } from "../local/session.js";
import { LATE, within } from "../timing.js";
import * as commands from "./commands.js";
import type { Notices } from "./notices.js";
import type { Server } from "./server.js";
import type { Tickets } from "./tickets.js";

/** The longest that the server blocks a read of the inbox, in milliseconds. */
const LONGEST_BLOCK = 2000;

export class Inbox {
  readonly life = new AbortController();
  /** Resolves when it is open, or has failed to open. */
  opening: Promise<unknown> | undefined;
}

export class Inboxes {
  readonly #inboxes = new Map<string, Inbox>();
  /** The primaries whose inbox has failed, and when to try each again. */
  readonly #retryAt = new Map<string, number>();
  /** The primaries whose inbox has broken, and not answered since. A second break is a failure. */
  readonly #broken = new Set<string>();
  #enabled: boolean;

  constructor(
    private readonly server: Server,
    private readonly tickets: Tickets,
    private readonly notices: Notices | undefined,
  ) {
    this.#enabled = server.config.waitConnections > 0 && server.driver.open !== undefined;
  }

  /** Whether a read of this key should name the inbox, open or not. */
  isUsable(key: string): boolean {
    if (!this.#enabled || this.#retryAt.size === 0) return this.#enabled;
    return performance.now() >= (this.#retryAt.get(this.server.primary(key)) ?? 0);
  }

  /** Whether the server may still hold, for the key's primary, an inbox that nobody reads. */
  mayLinger(key: string): boolean {
    if (this.#broken.size === 0) return false;
    const primary = this.server.primary(key);
    const inbox = this.#inboxes.get(primary);
    return this.#broken.has(primary) && (!inbox || inbox.opening !== undefined);
  }

  /** The open inbox of the key's primary, if it can be had in half of the call's time. */
  async open(key: string, call?: Call): Promise<Inbox | undefined> {
    const inbox = this.#ensure(key);
    if (!inbox) return undefined;
    if (inbox.opening) {
      await within(inbox.opening, (call?.remaining() ?? Infinity) / 2, call?.signal);
    }
    return inbox.opening || inbox.life.signal.aborted ? undefined : inbox;
  }

  /** The open inbox of the key's primary, if there is a local tier. */
  forCopies(key: string): Inbox | undefined {
    const inbox = this.notices && this.#inboxes.get(this.server.primary(key));
    return inbox?.opening ? undefined : inbox;
  }

  /** Takes up an offer, or else opens the inbox for the next. `inbox` was open before the read. */
  permit(key: string, { ms, session: number }: commands.Offer, inbox?: Inbox): Permit | undefined {
    const session = number === undefined ? undefined : this.notices?.session(number);
    if (session) return { session, ms };
    if (inbox && number === undefined) this.missed(key, inbox);
    else this.#ensure(key);
    return undefined;
  }

  /** A read didn't find this inbox, although it was open before the read was sent. */
  missed(key: string, inbox: Inbox): void {
    const primary = this.server.primary(key);
    if (this.#inboxes.get(primary) !== inbox) return;
    this.#rest(key, primary, new Error("reads reach another server than the inbox's connection"));
    // On a cluster a slot is moving, and the inbox is still right for the primary's other slots.
    if (!this.server.driver.primary) this.drop(primary);
  }

  /** Closes the connection, which ends the inbox's waits, leases and builds. */
  drop(primary: string): void {
    this.#inboxes.get(primary)?.life.abort();
    this.#inboxes.delete(primary);
    this.#broken.add(primary);
    if (this.#inboxes.size === 0) this.#follow("off");
    this.notices?.lose(primary);
    this.tickets.lose(primary);
  }

  close(): void {
    this.#enabled = false;
    this.#dropAll();
  }

  readonly #dropAll = (): void => {
    for (const primary of this.#inboxes.keys()) this.drop(primary);
  };

  /** Begins to open the inbox of the key's primary, unless it has one or can't have one. */
  #ensure(key: string): Inbox | undefined {
    if (!this.isUsable(key) || !this.server.driver.isReady()) return undefined;
    const primary = this.server.primary(key);
    return this.#inboxes.get(primary) ?? this.#start(key, primary);
  }

  #follow(method: "on" | "off"): void {
    const { client, endEvent, switchEvents } = this.server.driver;
    client[method](endEvent, this.#dropAll);
    if (this.notices) for (const event of switchEvents) client[method](event, this.notices.doubt);
  }

  #start(key: string, primary: string): Inbox {
    const inbox = new Inbox();
    const { signal } = inbox.life;
    if (this.#inboxes.size === 0) this.#follow("on");
    this.#inboxes.set(primary, inbox);

    const fail = (error: unknown) => {
      if (signal.aborted) return;
      if (inbox.opening || this.#broken.has(primary)) this.#rest(key, primary, error);
      this.drop(primary);
    };
    inbox.opening = this.#inTime(this.#connect(key, primary, signal), 0, signal).then((wire) => {
      inbox.opening = undefined;
      this.#listen(primary, wire, signal).catch(fail);
    }, fail);
    return inbox;
  }

  async #connect(key: string, primary: string, signal: AbortSignal): Promise<Wire> {
    const wire = (await this.server.driver.open?.(this.server.prefixed(key), signal)) as Wire;
    await this.#collect(primary, wire, signal);
    return wire;
  }

  /** Reads the inbox once. Passes its notices on, and returns its deliveries. */
  async #collect(primary: string, wire: Wire, signal: AbortSignal): Promise<unknown> {
    const { notices } = this;
    const sent = performance.now();
    const answer = await wire(
      commands.inbox(this.tickets.inboxId, notices && this.server.config.localTtl),
    );
    if (!notices) return answer;
    signal.throwIfAborted();
    const news = commands.parseNews(answer);
    notices.hear(primary, news, sent);
    return news.deliveries;
  }

  async #listen(primary: string, wire: Wire, signal: AbortSignal): Promise<void> {
    const { inboxId } = this.tickets;
    while (!this.server.driver.isClosed()) {
      const answer = await this.#inTime(
        this.#collect(primary, wire, signal),
        LONGEST_BLOCK,
        signal,
      );
      this.#retryAt.delete(primary);
      this.#broken.delete(primary);
      for (const [reply, numbers] of commands.parseDeliveries(answer)) {
        for (const number of numbers) {
          const unwanted = !this.tickets.deliver(number, reply);
          if (unwanted && reply.token) wire(commands.withdraw(inboxId, number, 1)).catch(ignore);
        }
      }
    }
    this.#dropAll();
  }

  async #inTime<T>(pending: Promise<T>, block: number, signal: AbortSignal): Promise<T> {
    const ms = block + this.server.config.redisTimeout;
    const answer = await within(pending, ms, signal, false);
    if (answer === LATE) throw new Error(`no reply from the inbox in ${ms} ms`);
    return answer;
  }

  /** Reads follow the server's hints for a while. Only the first failure in a row is reported. */
  #rest(key: string, primary: string, error: unknown): void {
    if (!this.#retryAt.has(primary)) this.server.config.report("redis_error", key, error);
    this.#retryAt.set(primary, performance.now() + this.server.config.breakerCooldown);
  }
}
