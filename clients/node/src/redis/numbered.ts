const RECENT = 256;

/**
 * A map for items with consecutive numbers, most of which leave soon. The latest are kept in a ring,
 * since a `Map` whose keys keep changing keeps rebuilding its table.
 */
export class Numbered<Item extends { readonly number: number }> {
  readonly #recent: (Item | undefined)[] = Array(RECENT).fill(undefined);
  readonly #older = new Map<number, Item>();

  get(number: number): Item | undefined {
    const item = this.#recent[number % RECENT];
    return item?.number === number ? item : this.#older.get(number);
  }

  /** Its number must not be in use. */
  add(item: Item): void {
    const displaced = this.#recent[item.number % RECENT];
    if (displaced) this.#older.set(displaced.number, displaced);
    this.#recent[item.number % RECENT] = item;
  }

  delete(number: number): void {
    if (this.#recent[number % RECENT]?.number === number) this.#recent[number % RECENT] = undefined;
    else this.#older.delete(number);
  }

  /** In the order of their numbers. */
  values(): Item[] {
    const recent = this.#recent.filter((item) => item !== undefined);
    return [...this.#older.values(), ...recent].sort((a, b) => a.number - b.number);
  }
}
