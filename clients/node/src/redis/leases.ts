// What a holder does with its grants: extend them, fill, or release them.

import { type Call, type Grant, RESHUFFLE, replyOf, tick } from "../call.js";
import type { Report } from "../events.js";
import type { Entry } from "../store.js";
import * as commands from "./commands.js";
import type { Server } from "./server.js";
import type { Waiting } from "./waiting.js";

// A refresh's grant doesn't say how long its lease is, so it is soon extended to a known length.
const ASSUMED_LEASE = 10_000;
const FIRST_EXTENSION = 100;

export class Leases {
  constructor(
    private readonly server: Server,
    private readonly waiting: Waiting,
    private readonly report: Report,
  ) {}

  /** Never throws: the caller gets what it loaded, whatever becomes of the fill. */
  async fill(call: Call, key: string, entry: Entry, began: number): Promise<void> {
    const grant = call.grants.get(key) as Grant;
    // Claimed first, or its pilot could hear of the fill sooner and answer fewer of its members.
    const flight = this.waiting.claim(call, key);
    const sent = tick();
    let stored = false;
    try {
      const ms = await this.server.run(commands.fill, key, entry, call.policy, grant.token);
      stored = Number(ms) !== 0;
      call.grants.delete(key);
      if (grant.line) this.waiting.lines.giveBack(grant.line);
      if (!stored) this.report("fill_refused", key);
    } catch (error) {
      this.report("fill_refused", key, error);
      // Redis may be down, and the caller shouldn't wait for it a second time.
      void this.release(call, [key], 0);
    }
    // A stored fill proves that nothing had invalidated the key when it was sent.
    flight?.land(replyOf(entry.data ? "hit" : "null", entry.data), stored ? sent : began);
  }

  /** If Redis can't be told, the leases run out. */
  async release(call: Call, keys: string[], backoff: number): Promise<void> {
    const sent = tick();
    const releases = keys.map(async (key) => {
      const { token, line } = call.grants.get(key) as Grant;
      call.grants.delete(key);
      try {
        const held = Number(await this.server.run(commands.release, key, token, backoff));
        if (line) this.waiting.lines.giveBack(line);
        const flight = held && backoff > RESHUFFLE ? this.waiting.claim(call, key) : undefined;
        flight?.land(replyOf("failed", null, backoff), sent);
      } catch {
        if (line) this.waiting.lines.discard(line);
      }
    });
    await Promise.all(releases);
  }

  keep(call: Call, keys: string[]): () => void {
    const held = new Map(keys.map((key) => [key, call.grants.get(key) as Grant]));
    const known = call.policy.lease ?? [...held.values()].find((grant) => grant.ms)?.ms;
    const ms = known ?? ASSUMED_LEASE;
    const beat = () => {
      timer = setTimeout(beat, ms / 3);
      for (const [key, { token }] of held) {
        this.server.run(commands.extend, key, token, ms).then(
          (extended) => Number(extended) || held.delete(key),
          () => {},
        );
      }
    };
    let timer = setTimeout(beat, known ? known / 3 : FIRST_EXTENSION);
    return () => clearTimeout(timer);
  }

  detach(call: Call): void {
    for (const grant of call.grants.values()) {
      if (grant.line) this.waiting.lines.giveBack(grant.line);
      grant.line = undefined;
    }
  }
}
