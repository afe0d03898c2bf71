// Checking tags. A mistaken tag is silent: the invalidation that was meant for it just misses.

import { quoted } from "./errors.js";
import type { Config } from "./policy.js";

/** What a template literal makes of a missing property, or of an object. */
const MISTAKEN = /:undefined$|\[object /;
const UNFILLED = /:\{\w+\}$/;

export function refuseMistaken(tags: readonly string[]): void {
  const tag = tags.find((each) => MISTAKEN.test(each));
  if (tag === undefined) return;
  throw new TypeError(
    `the tag ${quoted(tag)} was made from undefined or an object; the function gets the loaded` +
      " value and the key, so to tag by an argument of `cached`, use a template",
  );
}

/** Only a warning, since a cluster's hash tag looks the same. */
export function warnOfTemplates(tags: readonly string[], { logOnce }: Config): void {
  const tag = tags.find((each) => UNFILLED.test(each));
  if (tag === undefined) return;
  logOnce("template", `the tag ${quoted(tag)} looks like a template, which only cached() fills in`);
}
