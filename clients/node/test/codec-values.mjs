// Seeded random values for the tests of keys and codecs.

import { createHash } from "node:crypto";

/** Gives `pick`, which chooses one of a list's members, the same ones for the same seed. */
export function picker(seed) {
  let count = 0;
  return (list) => {
    const digest = createHash("sha256").update(`${seed}/${count++}`).digest();
    return list[digest.readUInt32BE() % list.length];
  };
}

export class Row {
  constructor(id) {
    this.id = id;
  }
}

const TEXTS = ["", "null", "10", "2", "__proto__", "é😀\u2028", '\0\n"\\', "\ud83d"];
const SCALARS = [null, true, false, 0, -0, 0.1, 1e21, 5e-324, new Date(1e12), ...TEXTS];

/** A value that `format`, "json" or "structured", accepts. */
export function randomValue(pick, format, depth = 3) {
  const inner = () => randomValue(pick, format, depth - 1);
  const list = () => Array.from({ length: pick([0, 1, 2, 4]) }, inner);
  const pairs = () => list().map((each) => [pick(TEXTS), each]);
  const own = {
    json: [() => new Row(inner()), () => ({ gone: undefined, url: new URL("https://a.example") })],
    structured: [
      () => new Map(pairs()),
      () => new Set(list()),
      () => pick([2n ** 70n, Number.NaN, /a/gi, Buffer.from("é"), new Float64Array([0.5])]),
    ],
  };
  if (depth === 0) return pick(SCALARS);
  return pick([() => pick(SCALARS), list, () => Object.fromEntries(pairs()), ...own[format]])();
}
