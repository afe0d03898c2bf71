// The tags whose invalidation missed some primary.

import { grouped } from "../batches.js";
import type { Keys } from "../call.js";
import { messageOf, quoted, ShieldError, UnavailableError } from "../errors.js";
import type { LocalTier } from "../local/tier.js";
import type { Store } from "../store.js";
import { left, type Owed, type Refused, stricter } from "./owed.js";

export interface OwedTag extends Owed {
  /** The primaries that have had it. */
  reached: Set<string>;
}

type Debt = [tag: string, owed: OwedTag];
type Group = [Debt, ...Debt[]];

const FORBIDDEN = /^NOPERM .* the tag /;

const nameOf = (tag: string) => `the tag ${quoted(tag)}`;

export class PendingTags {
  readonly #owed = new Map<string, OwedTag>();
  /** Whether each primary has yet to hear of some tag. Emptied when that may have changed. */
  readonly #behind = new Map<string, boolean>();

  constructor(
    private readonly store: Store,
    private readonly local: LocalTier | undefined,
    private readonly refused: Refused,
  ) {}

  get size(): number {
    return this.#owed.size;
  }

  has(tag: string): boolean {
    return this.#owed.has(tag);
  }

  /** A read doesn't tell an entry's tags, so any key on a primary that was missed may have one. */
  mayCover(key: string): boolean {
    if (this.#owed.size === 0) return false;
    const primary = this.store.primaryOf(key);
    const behind =
      this.#behind.get(primary) ??
      [...this.#owed.values()].some(({ reached }) => !reached.has(primary));
    this.#behind.set(primary, behind);
    return behind;
  }

  add(tag: string, owed: OwedTag): void {
    const earlier = this.#owed.get(tag) ?? owed;
    // The earlier one may have been stricter, so a primary needs both.
    const reached = new Set([...owed.reached].filter((primary) => earlier.reached.has(primary)));
    this.#owed.set(tag, { ...stricter(owed, earlier), reached });
    this.#behind.clear();
  }

  /** Gives them all up, and returns their names for the log. */
  abandon(): string[] {
    const names = [...this.#owed.keys()].map(nameOf);
    this.#owed.clear();
    return names;
  }

  /** Tags go together if they have the same windows left. */
  async retry(): Promise<void> {
    const now = performance.now();
    const windows = ([, owed]: Debt) => `${left(owed, now).stale} ${owed.hold}`;
    let up: string[] | undefined;
    for (const group of grouped([...this.#owed], windows, Infinity)) {
      // In an outage, a group is worth a try only if a primary that is up lacks it.
      const isNeeded = (primary: string) => group.some(([, owed]) => !owed.reached.has(primary));
      if (!up || up.some(isNeeded)) up = await this.#send(group);
    }
  }

  /** If Redis is still unavailable, returns the primaries that aren't. */
  async #send(group: Group): Promise<string[] | undefined> {
    const [[first, sample]] = group;
    const reached = new Set<string>();
    try {
      await this.store.invalidateTags(group.map(([tag]) => tag) as Keys, left(sample), reached);
    } catch (error) {
      for (const [, owed] of group) for (const primary of reached) owed.reached.add(primary);
      if (error instanceof UnavailableError) return [...reached];
      // A forbidden tag is given up alone, or it would keep every key uncached for ever.
      const forbidden = FORBIDDEN.test(messageOf(error));
      if (forbidden && group.length > 1) return await this.#sendHalves(group);
      this.refused(nameOf(first), error);
      // So is one that this kind of client can never take to every primary.
      if (!forbidden && !(error instanceof ShieldError)) return undefined;
    } finally {
      this.#behind.clear();
      this.local?.clear();
    }
    // One that failed meanwhile may be for a later write.
    for (const [tag, owed] of group) if (this.#owed.get(tag) === owed) this.#owed.delete(tag);
    return undefined;
  }

  async #sendHalves(group: Group): Promise<string[] | undefined> {
    const half = group.length >> 1;
    const up = await this.#send(group.slice(0, half) as Group);
    return up ?? this.#send(group.slice(half) as Group);
  }
}
