// For test_values.py: does one job through a real shield, with JSON for its input and its result.

import { json as readJson } from "node:stream/consumers";
import { inspect, isDeepStrictEqual } from "node:util";
import { Redis } from "ioredis";
import { compressed, json, Shield, structured } from "../dist/index.js";
import { picker, randomValue } from "./codec-values.mjs";

const [job, port] = process.argv.slice(2);
const client = new Redis(Number(port), "127.0.0.1");
const shield = new Shield(client, { ttl: "60s", redisTimeout: "20s" });
const shown = (value) => inspect(value, { depth: null });

const jobs = {
  /** Reads each of `count` random values twice, under each codec. */
  async compare(count) {
    const pick = picker(1);
    const result = { loads: 0, different: [] };
    for (const [format, plain] of Object.entries({ json, structured })) {
      for (const [variant, codec] of [plain, compressed(plain)].entries()) {
        for (let at = 0; at < count; at++) {
          const load = () => {
            result.loads++;
            return randomValue(pick, format);
          };
          const read = () => shield.getOrLoad(`${format}:${variant}:${at}`, load, { codec });
          const [miss, hit] = [await read(), await read()];
          if (!isDeepStrictEqual(miss, hit) || shown(miss) !== shown(hit)) {
            result.different.push([shown(miss), shown(hit)]);
          }
        }
      }
    }
    return result;
  },

  refuse(keys) {
    const values = { response: new Response("body"), regexp: /a/ };
    return Promise.all(keys.map((key) => shield.getOrLoad(key, () => values[key]).catch(String)));
  },

  /** Stores the values for Python, and returns those that Python stored. */
  async exchange({ codec, values }) {
    const options = { codec: { json, compressed: compressed() }[codec] };
    await shield.getOrLoad("node", () => values, options);
    return shield.getOrLoad("python", () => "a miss", options);
  },
};

try {
  console.log(JSON.stringify(await jobs[job](await readJson(process.stdin))));
} finally {
  await shield.close();
  client.disconnect();
}
