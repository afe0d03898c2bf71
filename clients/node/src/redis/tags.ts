// Taking an invalidation of tags to every primary.
//
// A client's table of slots omits a primary that has none yet, and may still name one that has been
// replaced. So the table only starts a round, and the servers' own answers say when it is complete.

import { grouped } from "../batches.js";
import { messageOf, ShieldError, UnavailableError } from "../errors.js";
import { type Address, type Command, ignore, type Nodes } from "../link/driver.js";
import type { Invalidation } from "../policy.js";
import { LATE, within } from "../timing.js";
import * as commands from "./commands.js";
import type { Server } from "./server.js";

const nameOf = ({ host, port }: Address) => `${host}:${port}`;

/** Resolves to the counts of the inbox's sessions, if it is named. */
export async function invalidateTags(
  server: Server,
  tags: [string, ...string[]],
  how: Invalidation,
  reached: Set<string>,
  inboxId: string | undefined,
): Promise<commands.Count[]> {
  const names = tags.map((tag) => server.prefixed(tag));
  const batches = grouped(names, () => 0, commands.MOST_INVALIDATED_TAGS);
  const sends = batches.map((batch) => commands.invalidateTags(batch, how, inboxId));
  const { nodes } = server.driver;
  if (!nodes) {
    let answer: unknown;
    for (const command of sends) answer = await server.send(tags[0], command);
    if (commands.parsePrimaries(answer).others.length > 0) {
      throw new ShieldError(
        "the tags were invalidated on only one primary of a cluster: use a cluster client",
      );
    }
    return inboxId ? commands.parseCounts(answer) : [];
  }
  try {
    await new Round(nodes, sends, server.config.redisTimeout).run(reached);
    // Meanwhile an entry on one primary may have been rebuilt from an old entry on another.
    return await new Round(nodes, sends, server.config.redisTimeout).run(reached);
  } catch (error) {
    throw await server.explainMiss(tags[0], error);
  }
}

/** One visit to each primary. */
class Round {
  /** The primaries that must answer, by id. */
  readonly #wanted = new Map<string, Address>();
  readonly #answered = new Set<string>();
  readonly #reached = new Set<string>();
  readonly #failures = new Map<string, unknown>();
  readonly #counts: commands.Count[] = [];
  /** A node that is up, even if it has become a replica. */
  #guide: Address | undefined;

  constructor(
    private readonly nodes: Nodes,
    private readonly sends: Command[],
    private readonly timeout: number,
  ) {}

  /** Leaves in `reached` the primaries that it reached, and throws if it missed any. */
  async run(reached: Set<string>): Promise<commands.Count[]> {
    try {
      await this.#visitAll();
      return this.#counts;
    } finally {
      reached.clear();
      for (const name of this.#reached) reached.add(name);
    }
  }

  async #visitAll(): Promise<void> {
    const owners = await this.#inTime(this.nodes.owners());
    if (owners.length === 0) throw new Error("the client knows no primary of the cluster");
    await this.#visit(owners);
    // A failed primary is in no reply's list, and matters for as long as it owns slots.
    const lost = owners.filter((owner) => this.#failures.has(nameOf(owner)));
    const [first] = lost;
    if (first && !(await this.#askForOwners())) throw this.#missed(first);
    for (let next = this.#untried(); next.length > 0; next = this.#untried()) {
      await this.#visit(next);
    }
    const [missing] = this.#unanswered();
    if (missing) throw this.#missed(missing);
  }

  #unanswered(): Address[] {
    return [...this.#wanted].filter(([id]) => !this.#answered.has(id)).map(([, at]) => at);
  }

  #untried(): Address[] {
    const tried = (name: string) => this.#reached.has(name) || this.#failures.has(name);
    return this.#unanswered().filter((address) => !tried(nameOf(address)));
  }

  async #visit(addresses: Address[]): Promise<void> {
    const visits = addresses.map(async (address) => {
      try {
        const answer = await this.#send(address, this.sends);
        const { id, others } = commands.parsePrimaries(answer);
        this.#counts.push(...commands.parseCounts(answer));
        this.#answered.add(id);
        this.#reached.add(nameOf(address));
        this.#guide = address;
        this.#want(others, address);
      } catch (error) {
        this.#failures.set(nameOf(address), error);
        if (/^(READONLY|MOVED) /.test(messageOf(error))) this.#guide ??= address;
      }
    });
    await Promise.all(visits);
  }

  /** False if no node can say who owns the slots now. */
  async #askForOwners(): Promise<boolean> {
    const guide = this.#guide;
    const slots = guide && (await this.#send(guide, [commands.slots()]).catch(ignore));
    if (!guide || !slots) return false;
    this.#want(commands.parseOwners(slots), guide);
    return true;
  }

  /** A node that is listed with no host shares that of the node that lists it. */
  #want(primaries: commands.Primary[], source: Address): void {
    for (const { id, host, port } of primaries) {
      this.#wanted.set(id, this.nodes.translate({ host: host || source.host, port }));
    }
  }

  /** Resolves to the last command's reply. */
  async #send(address: Address, sends: Command[]): Promise<unknown> {
    const life = new AbortController();
    try {
      const wire = await this.#inTime(this.nodes.reach(address, life.signal));
      let answer: unknown;
      for (const command of sends) answer = await this.#inTime(wire(command));
      return answer;
    } finally {
      life.abort();
    }
  }

  async #inTime<T>(work: Promise<T>): Promise<T> {
    const result = await within(work, this.timeout);
    if (result === LATE) throw new Error(`no reply in ${this.timeout} ms`);
    return result;
  }

  #missed(address: Address): Error {
    const cause = this.#failures.get(nameOf(address)) ?? new Error("another node has its address");
    const problem = `the primary at ${nameOf(address)} was not reached: ${messageOf(cause)}`;
    return new UnavailableError(`Redis is unavailable: ${problem}`, { cause });
  }
}
