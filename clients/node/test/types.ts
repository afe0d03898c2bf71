// Never run: `make lint` compiles it, to check what users' editors will accept and infer.

import { bytes, Shield } from "cacheshield";
import { Cluster, Redis } from "ioredis";
import { createClient, createClientPool, createCluster, createSentinel } from "redis";

new Shield(new Cluster([]));
new Shield(createClient());
new Shield(createClientPool());
new Shield(createCluster({ rootNodes: [] }));
new Shield(createSentinel({ name: "cache", sentinelRootNodes: [] }));
const shield = new Shield(new Redis(), { ttl: "1.5m", jitter: "10%", codec: bytes });

declare function find(): Promise<{ name: string } | undefined>;

(await shield.getOrLoad("k", find)) satisfies { name: string } | null;
(await shield.getOrLoad("k", () => Buffer.of(), { codec: bytes })) satisfies Uint8Array | null;
(await shield.getMany(["k"], async () => ({ k: 1 }))) satisfies Map<string, number | null>;
(await shield.getMany(["k"], () => new Map([["k", 1]]))) satisfies Map<string, number | null>;

// @ts-expect-error A duration needs a unit.
await shield.getOrLoad("k", find, { ttl: 60 });
// @ts-expect-error The value may not exist.
(await shield.getOrLoad("k", find)).name;
