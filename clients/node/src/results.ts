// The types of what calls return: what a hit gives, and `null` only where it can happen.

import type { Codec, JsonCodec, Jsonified } from "./codec.js";

/** Picks up the options that shape a result. Each stays `unknown` if it isn't given. */
export interface Traits<C, M, G> {
  codec?: C;
  missing?: M;
  guard?: G;
}

/** The call's option if it has one, and else the shield's. */
export type Chosen<Own, Default> = unknown extends Own
  ? Default
  : Own extends undefined
    ? Default
    : Own;

/** What the codec `C` can be given. */
export type Storable<C> = (C extends Codec<infer Value> ? Value : unknown) | null | undefined;

/** What a `T` comes back as. A codec of `unknown` values is taken to give back what it was given. */
export type Hit<T, C> = unknown extends C
  ? Jsonified<T>
  : C extends JsonCodec | null | undefined
    ? Jsonified<T>
    : C extends Codec<infer Value>
      ? unknown extends Value
        ? T
        : Value
      : never;

type NullIfGiven<Option> = unknown extends Option
  ? never
  : Option extends null | undefined
    ? never
    : null;

// biome-ignore lint/suspicious/noConfusingVoidType: a loader that returns nothing means absence.
type Absence = null | undefined | void;

/** The result for a loader of `T`, under the codec `C`, `missing` `M` and the guard `G`. */
export type Result<T, C, M, G> =
  (T extends Absence ? null : Hit<T, C>) | NullIfGiven<M> | NullIfGiven<G>;
