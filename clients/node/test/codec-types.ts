// Compiled but never run: what the codecs' types promise.

import type { Codec, JsonCodec, Jsonified } from "../dist/codec.js";
import { bytes, compressed, json, structured } from "../dist/codec.js";

type Same<A, B> =
  (<T>() => T extends A ? 1 : 2) extends <T>() => T extends B ? 1 : 2 ? true : false;
type Holds<T extends true> = T;

declare class Row {
  id: number;
  created: Date;
  save(): void;
}
type Tree = { at: Date; children: Tree[] };
type Json = string | number | boolean | null | Json[] | { [key: string]: Json };
type Id = string & { readonly brand: "id" };
type Any = ReturnType<typeof JSON.parse>;

export type Checks = [
  Holds<Same<Jsonified<Date>, string>>,
  Holds<Same<Jsonified<Date | null | undefined>, string | null | undefined>>,
  Holds<Same<Jsonified<"a" | 1 | boolean>, "a" | 1 | boolean>>,
  Holds<Same<Jsonified<Id>, Id>>,
  Holds<Same<Jsonified<Row>, { id: number; created: string }>>,
  Holds<Same<Jsonified<readonly Row[]>, { id: number; created: string }[]>>,
  Holds<Same<Jsonified<[Date, number]>, [string, number]>>,
  Holds<Same<Jsonified<{ at?: Date; url: URL }>, { at?: string; url: string }>>,
  Holds<Same<Jsonified<Record<string, Date>>, { [key: string]: string }>>,
  Holds<Same<Jsonified<{ toJSON(): { at: Date } }>, { at: string }>>,
  Holds<Same<Jsonified<Tree>["children"][number]["at"], string>>,
  Holds<Jsonified<Json> extends Json ? true : false>,
  Holds<Same<Jsonified<{ a: unknown; b: Any }>, { a: unknown; b: Any }>>,
  Holds<Same<Jsonified<Map<string, 1> | Set<1> | RegExp | Buffer | bigint>, never>>,
];

const [packedJson, packedAgain] = [compressed(), compressed(json)];
const [packedBytes, packedStructured] = [compressed(bytes), compressed(structured)];

export type Codecs = [
  Holds<Same<typeof packedJson, JsonCodec>>,
  Holds<Same<typeof packedAgain, JsonCodec>>,
  Holds<Same<typeof packedBytes, Codec<Uint8Array>>>,
  Holds<Same<typeof packedStructured, Codec>>,
];
