// Makes the calls of a schedule from waiting.py on ioredis, and prints what happened when.

import { json } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { Redis } from "ioredis";
import { LimitFullError, Shield, ShieldTimeoutError } from "../node/dist/index.js";

// The same clock as Python's time.monotonic.
const now = () => Number(process.hrtime.bigint()) / 1e9;
const { schedule, options } = await json(process.stdin);
const client = new Redis({ host: "127.0.0.1", port: Number(process.argv[2]) });
const shield = new Shield(client, { ttl: "1h", ...options });

async function call(key, seconds) {
  const arrived = now();
  let [began, ended] = [null, null];
  const load = async ({ signal }) => {
    began = now();
    await sleep(seconds * 1000, null, { signal });
    ended = now();
    return 0;
  };
  const value = await shield.getOrLoad(key, load).catch((error) => {
    if (error instanceof LimitFullError || error instanceof ShieldTimeoutError) return null;
    throw error;
  });
  return [arrived, began, ended, now(), value];
}

const [start, calls] = [now(), []];
for (const [key, [at, seconds]] of schedule.entries()) {
  if (start + at > now()) await sleep((start + at - now()) * 1000);
  calls.push(call(String(key), seconds));
}
console.log(JSON.stringify(await Promise.all(calls)));
client.disconnect();
