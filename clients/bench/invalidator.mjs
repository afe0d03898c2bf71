// Times how long a local copy outlasts another process's invalidation. That process is this file.

import { fork } from "node:child_process";
import { once } from "node:events";
import { setImmediate } from "node:timers/promises";
import { Redis } from "ioredis";
import { Shield } from "../node/dist/index.js";

const KEY = "node:invalidated";
// The same clock in every process, in milliseconds.
const now = () => Number(process.hrtime.bigint()) / 1e6;

/** Sorted, and counted from before the invalidation is sent until a call is no longer a local hit. */
export async function invalidationDelays(client, port, count) {
  const other = fork(import.meta.filename, [port]);
  await once(other, "message");
  let copied = 0;
  const onEvent = ({ name }) => {
    if (name === "local_hit") copied++;
  };
  const shield = new Shield(client, { ttl: "1h", localSize: 10, onEvent });
  const isCopied = async () => {
    const before = copied;
    await shield.getOrLoad(KEY, () => 1);
    return copied > before;
  };
  const delays = [];
  while (delays.length < count) {
    while (!(await isCopied()));
    const sent = once(other, "message");
    other.send("invalidate");
    let ended;
    do {
      await setImmediate();
      ended = now();
    } while (await isCopied());
    delays.push(ended - (await sent)[0]);
  }
  other.kill();
  await shield.close();
  return delays.sort((a, b) => a - b);
}

if (process.argv[1] === import.meta.filename) {
  const redis = new Redis({ host: "127.0.0.1", port: Number(process.argv[2]) });
  const shield = new Shield(redis);
  process.on("disconnect", () => process.exit());
  process.on("message", async () => {
    const sent = now();
    await shield.invalidate(KEY);
    process.send(sent);
  });
  process.send(await redis.ping());
}
