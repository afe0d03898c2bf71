// Never run: `make lint` compiles it, to check what users' editors will accept and infer.

import { bytes, type Codec, compressed, json, type Loader, Shield, structured } from "cacheshield";
import { FakeShield } from "cacheshield/testing";
import { Cluster, Redis } from "ioredis";
import { createClient, createClientPool, createCluster, createSentinel } from "redis";

type Same<A, B> = [A, B, 0 extends 1 & A ? "any" : "not"] extends [B, A, "not"] ? true : false;

/** `typeOf(value).is<T>(true)` compiles only if the value's type is exactly `T`. */
declare function typeOf<Actual>(value: Actual): { is<Wanted>(same: Same<Actual, Wanted>): void };

new Shield(new Cluster([]));
new Shield(createClient());
new Shield(createClientPool());
new Shield(createCluster({ rootNodes: [] }));
new Shield(createSentinel({ name: "cache", sentinelRootNodes: [] }));

const redis = new Redis();
const shield = new Shield(redis, { ttl: "1.5m", jitter: "10%" });

interface User {
  name: string;
  born: Date;
}
interface Stored {
  name: string;
  born: string;
}
class NotFound extends Error {
  constructor(readonly id: number) {
    super();
  }
}
declare function fetchUser(): Promise<User>;
declare function findUser(): Promise<User | undefined>;
declare const loader: Loader<User>;
declare const userCodec: Codec<User>;
const guard = { filter: "ids", item: 1 };

export async function aResultIsWhatAHitGives() {
  typeOf(await shield.getOrLoad("k", fetchUser)).is<Stored>(true);
  typeOf(await shield.getOrLoad("k", () => new Date())).is<string>(true);
  typeOf(await shield.getOrLoad("k", fetchUser, { codec: json })).is<Stored>(true);
  typeOf(await shield.getOrLoad("k", fetchUser, { codec: compressed() })).is<Stored>(true);
  typeOf(await shield.getOrLoad("k", fetchUser, { codec: structured })).is<User>(true);
  typeOf(await shield.getOrLoad("k", fetchUser, { codec: compressed(structured) })).is<User>(true);
  typeOf(await shield.getOrLoad("k", fetchUser, { codec: userCodec })).is<User>(true);
  typeOf(await shield.getOrLoad("k", () => Buffer.of(), { codec: bytes })).is<Uint8Array>(true);
  typeOf(await shield.getOrLoad<User>("k", fetchUser)).is<Stored>(true);
  typeOf(await shield.get<User>("k")).is<Stored | null | undefined>(true);
  typeOf(await shield.get("k", { codec: bytes })).is<Uint8Array | null | undefined>(true);
  typeOf(await shield.getMany(["k"], async () => ({ k: 1 }))).is<Map<string, number | null>>(true);
  const dates = () => new Map([["k", new Date()]]);
  typeOf(await shield.getMany(["k"], dates)).is<Map<string, string | null>>(true);
  // @ts-expect-error The codec can't hold what the loader returns.
  await shield.getOrLoad("k", () => "text", { codec: bytes });
}

export async function theShieldsCodecCounts() {
  const rich = new Shield(redis, { ttl: "1m", codec: structured });
  typeOf(await rich.getOrLoad("k", fetchUser)).is<User>(true);
  typeOf(await rich.getOrLoad("k", fetchUser, { codec: null })).is<Stored>(true);
  typeOf(await rich.getOrLoad("k", fetchUser, { codec: json })).is<Stored>(true);
  typeOf(await rich.cached("k", fetchUser)()).is<User>(true);
  typeOf(await rich.get<User>("k")).is<User | null | undefined>(true);
  typeOf(await new FakeShield({ codec: structured }).getOrLoad("k", fetchUser)).is<User>(true);
  // @ts-expect-error The shield's codec can't hold it.
  await new Shield(redis, { codec: bytes }).set("k", "text");
}

export async function nullIsThereOnlyIfItCanHappen() {
  typeOf(await shield.getOrLoad("k", findUser)).is<Stored | null>(true);
  typeOf(await shield.getOrLoad("k", loader)).is<Stored | null>(true);
  typeOf(await shield.getOrLoad("k", fetchUser, { missing: NotFound })).is<Stored | null>(true);
  typeOf(await shield.getOrLoad("k", fetchUser, { missing: [NotFound] })).is<Stored | null>(true);
  typeOf(await shield.getOrLoad("k", fetchUser, { guard })).is<Stored | null>(true);
  const tested = shield.getOrLoad("k", fetchUser, { missing: (error) => error === 404 });
  typeOf(await tested).is<Stored | null>(true);
  const guarded = shield.getOrLoad("k", fetchUser, { guard: { filter: "f", item: (key) => key } });
  typeOf(await guarded).is<Stored | null>(true);

  const lenient = new Shield(redis, { ttl: "1m", missing: (error) => error instanceof NotFound });
  typeOf(await lenient.getOrLoad("k", fetchUser)).is<Stored | null>(true);
  typeOf(await lenient.getOrLoad("k", fetchUser, { missing: null })).is<Stored>(true);
}

export async function functionsOfTheValueKnowItsType() {
  const user = await shield.getOrLoad(
    "k",
    async ({ signal }) => (signal.aborted ? null : fetchUser()),
    {
      ttl: (user) => (user.born.getFullYear() > 2000 ? "1m30s" : "forever"),
      storeIf: (user) => user.name !== "",
    },
  );
  typeOf(user).is<Stored | null>(true);
  await shield.set("k", [1], { ttl: (rows) => `${rows.length}s` });
}

export async function aCachedFunctionKeepsItsArguments() {
  const byId = shield.cached("user:{id}", (_: { id: number }) => fetchUser());
  typeOf(await byId({ id: 1 })).is<Stored>(true);
  typeOf(byId.key({ id: 1 })).is<string>(true);
  typeOf(await byId.invalidate({ id: 1 })).is<boolean>(true);
  const pair = (_owner: { id: number }, _name: string) => fetchUser();
  const named = shield.cached("{{doc}}:{0.id}:{1}", pair, { guard: { filter: "f", item: "{1}" } });
  typeOf(await named({ id: 1 }, "plan")).is<Stored | null>(true);
  shield.cached((owner) => `doc:${owner.id}`, pair);
  shield.cached(["doc", "{id}"].join(":"), pair);
  // @ts-expect-error The arguments are the loader's.
  await byId.refresh({ id: "1" });
  // @ts-expect-error The field is misspelt.
  shield.cached("user:{di}", pair);
  // @ts-expect-error There is no third argument.
  shield.cached("user:{2}", pair);
}

export async function tagsAreAListOrAFunctionOfTheValue() {
  await shield.getOrLoad("k", findUser, { tags: (user) => [`name:${user.name}`] });
  await shield.getMany(["k"], () => ({ k: 1 }), { tags: (n) => [n.toFixed()] });
  await shield.set("k", 1, { tags: ["a", "b"] });
  const find = (_: { id: number }) => fetchUser();
  const tagged = shield.cached("user:{id}", find, { tags: ["users", "user:{id}"] });
  typeOf(await tagged({ id: 1 })).is<Stored>(true);
  shield.cached("user:{id}", find, { tags: (user) => [user.name] });
  shield.cached("user:{id}", find, { tags: "a b".split(" ") });
  // @ts-expect-error The field is misspelt.
  shield.cached("user:{id}", find, { tags: ["users", "user:{di}"] });
  // @ts-expect-error One string isn't a list.
  await shield.set("k", 1, { tags: "a" });
}

export async function badOptionsDoNotCompile() {
  await shield.getOrLoad("k", findUser, { ttl: "10 S", stale: "FOREVER", background: "50ms" });
  // @ts-expect-error A duration needs a unit.
  await shield.getOrLoad("k", findUser, { ttl: 60 });
  // @ts-expect-error Text needs one too.
  await shield.getOrLoad("k", findUser, { ttl: "60" });
  // @ts-expect-error The option is misspelt.
  await shield.getOrLoad("k", findUser, { ttl: "1m", stael: "1m" });
  // @ts-expect-error So is the setting.
  new Shield(redis, { ttl: "1m", prefx: "app:" });
}

export const anyShield: Shield[] = [shield, new FakeShield({ ttl: "1m" })];
