// Functions whose results are cached under a key made from their arguments.

import { isPlain } from "./codec.js";
import { quoted } from "./errors.js";
import { itemTemplate, keyTemplate, tagTemplate } from "./keys.js";
import { checked, mustBe, type Policy, type Tagging, tagList } from "./policy.js";

/** A cached function. Its methods take the same arguments as it does. */
export interface Cached<Args extends unknown[], Result> {
  (...args: Args): Promise<Result>;
  key(...args: Args): string;
  /** True if the key held anything. */
  invalidate(...args: Args): Promise<boolean>;
  /** Loads now, even if the value is fresh. False if the server granted no lease. */
  refresh(...args: Args): Promise<boolean>;
}

/** The argument, or the property of the first, that each of a template's fields starts from. */
type Roots<Text> = Text extends `${string}{${infer Field}}${infer Rest}`
  ? Field extends `{${infer Literal}`
    ? Roots<`${Literal}}${Rest}`>
    : (Field extends `${infer Root}.${string}` ? Root : Field) | Roots<Rest>
  : never;

type Offered<Args extends unknown[]> =
  | (number extends Args["length"] ? `${number}` : keyof Args & `${number}`)
  | (NonNullable<Args[0]> extends object ? keyof NonNullable<Args[0]> : never);

type Strays<Text, Args extends unknown[]> = Exclude<Roots<Text>, Offered<Args>> & string;

/** Only the compiler knows an argument's properties in advance, so it finds a misspelt field. */
export type Template<Text extends string, Args extends unknown[]> = [Strays<Text, Args>] extends [
  never,
]
  ? Text
  : `the loader's arguments have no field {${Strays<Text, Args>}}`;

export interface Calls {
  getOrLoad(key: string, loader: () => unknown, policy: Policy): Promise<unknown>;
  refresh(key: string, loader: () => unknown, policy: Policy): Promise<boolean>;
  invalidate(key: string): Promise<boolean>;
}

/** Fills templates in. There is none for tags that are the same for all arguments. */
function filler(tags: Tagging): ((args: unknown[]) => readonly string[]) | undefined {
  if (typeof tags === "function") return undefined;
  const templates = tags.map(tagTemplate);
  if (!tags.some((tag) => /[{}]/.test(tag))) return undefined;
  return (args) =>
    tagList(
      "tags",
      templates.map((tagOf) => tagOf(args)),
    );
}

export function cached<Args extends unknown[]>(
  shield: Calls,
  naming: string | ((...args: Args) => string),
  loader: (...args: Args) => unknown,
  policy: Policy,
): Cached<Args, unknown> {
  const { guard } = policy;
  if (typeof naming !== "string" && typeof naming !== "function") {
    throw mustBe("the key", "a template or a function", naming);
  }
  const keyOf =
    typeof naming === "string" ? keyTemplate(naming) : (args: Args) => checked(naming(...args));
  const itemOf = typeof guard?.item === "string" ? itemTemplate(guard.item) : undefined;
  const [own, shields] = [filler(policy.tags), filler(policy.shieldTags)];
  const tagged = (args: Args): Policy =>
    own || shields
      ? {
          ...policy,
          tags: own?.(args) ?? policy.tags,
          shieldTags: shields?.(args) ?? policy.shieldTags,
        }
      : policy;
  const policyOf = (args: Args): Policy =>
    guard && itemOf
      ? { ...tagged(args), guard: { filter: guard.filter, item: itemOf(args) } }
      : tagged(args);

  /** The loader starts a round trip after the call, and by then a loop may have changed an object. */
  const bind = (self: unknown, args: Args, key: string): (() => unknown) => {
    if (typeof naming !== "string") return () => loader.apply(self, args);
    const copies = args.map((arg) => (isPlain(arg) ? { ...arg } : arg)) as Args;
    return () => {
      const intact = [args, copies].find((each) => keyOf(each) === key);
      if (intact) return loader.apply(self, intact);
      throw new TypeError(`the arguments of ${quoted(key)} were changed before its load began`);
    };
  };

  function call(this: unknown, ...args: Args) {
    try {
      const key = keyOf(args);
      return shield.getOrLoad(key, bind(this, args, key), policyOf(args));
    } catch (error) {
      return Promise.reject(error);
    }
  }
  return Object.assign(call, {
    key: (...args: Args) => keyOf(args),
    invalidate: async (...args: Args) => shield.invalidate(keyOf(args)),
    async refresh(...args: Args) {
      const key = keyOf(args);
      return shield.refresh(key, bind(undefined, args, key), { ...tagged(args), guard: undefined });
    },
  });
}
