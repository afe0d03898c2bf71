// Most calls repeat the options of an earlier one, and checking them again would slow every hit.

import type { Options } from "./options.js";
import { type Names, type Policy, policyOf } from "./policy.js";

const MOST_KNOWN = 100;

/** `policyOf` for one shield and one kind of call. */
export class Policies {
  /** The latest for each `ttl`, with the names and values of the options that gave it. */
  readonly #known = new Map<unknown, { given: unknown[]; policy: Policy }>();

  constructor(
    private readonly defaults: Options,
    private readonly names?: Names,
  ) {}

  of(options: Options): Policy {
    const known = this.#known.get(options?.ttl);
    if (known && matches(options, known.given)) return known.policy;
    const policy = policyOf(this.defaults, options, this.names);
    const given = listed(options);
    if (given) {
      if (this.#known.size === MOST_KNOWN) this.#known.clear();
      this.#known.set(options?.ttl, { given, policy });
    }
    return policy;
  }
}

/** Nothing if a value is an object, which could change, or a function, which is seldom the same. */
function listed(options: Options): unknown[] | undefined {
  const given: unknown[] = [];
  for (const name in options) {
    const value = options[name as keyof Options];
    if (Object(value) === value) return undefined;
    given.push(name, value);
  }
  return options?.tags ? undefined : given;
}

function matches(options: Options, given: unknown[]): boolean {
  if (typeof options !== "object" || options?.tags) return false;
  let at = 0;
  for (const name in options) {
    if (given[at++] !== name || given[at++] !== options[name as keyof Options]) return false;
  }
  return at === given.length;
}
