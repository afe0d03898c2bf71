// Makes the calls that a scenario asks for, on ioredis or on node-redis. See ../../tests/apps.py.

import { AsyncResource } from "node:async_hooks";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { Shield } from "cacheshield";

const driver = process.argv[2];
const library = await import(driver === "ioredis" ? "ioredis" : "redis");
const apps = new Map();
const loads = new Map();
const aborts = new Map();

class LoaderError extends Error {}
class Cancelled extends Error {}

const shouting = {
  encode: (value) => value.toUpperCase(),
  decode: (data) => data.toString().toLowerCase(),
};

const say = (message) => console.log(JSON.stringify(message));
const camel = (name) => name.replace(/_(.)/g, (_, letter) => letter.toUpperCase());

function ioredis({ kind, port, prefix, socket_timeout, protocol }) {
  const node = { host: "127.0.0.1", port };
  const options = { keyPrefix: prefix, protocol };
  if (socket_timeout) options.commandTimeout = socket_timeout * 1000;
  if (kind === "cluster") return new library.Cluster([node], { redisOptions: options });
  const target = kind === "sentinel" ? { sentinels: [node], name: "cache" } : node;
  return new library.Redis({ ...target, ...options });
}

function nodeRedis({ kind, port, prefix, protocol, pooled }) {
  const socket = { host: "127.0.0.1", port };
  const options = { keyPrefix: prefix, ...(protocol && { RESP: protocol }) };
  if (kind === "cluster") return library.createCluster({ rootNodes: [{ socket }], ...options });
  if (pooled) return library.createClientPool({ socket, ...options });
  if (kind === "standalone") return library.createClient({ socket, ...options });
  return library.createSentinel({ sentinelRootNodes: [socket], name: "cache", ...options });
}

function typed(given = {}) {
  const options = Object.fromEntries(Object.entries(given).map(([name, v]) => [camel(name), v]));
  if (options.guard) options.guard = { item: (key) => key.split(":")[1], ...options.guard };
  if (options.codec) options.codec = shouting;
  return options;
}

function loaderFor(call) {
  return (first) =>
    new Promise((resolve, reject) => {
      const keys = Array.isArray(first) ? first : null;
      const obey = (order) => {
        if (order.id) run(order);
        else if (order.fail) reject(new LoaderError());
        else resolve(order.value === "an iterator" ? new Map().entries() : order.value);
      };
      say({ load: loads.size, app: call.app, keys });
      loads.set(loads.size, { app: call.app, obey: AsyncResource.bind(obey) });
      if (call.gives_up) first.signal.onabort = () => resolve(null);
      if (!("returns" in call)) return;
      const value = keys ? new Map(keys.map((key) => [key, call.returns + key])) : call.returns;
      sleep((call.takes ?? 0) * 1000).then(() => resolve(value));
    });
}

async function open({ app, client: spec, settings }) {
  const client = driver === "ioredis" ? ioredis(spec) : nodeRedis(spec);
  client.on("error", () => {});
  await (driver === "ioredis" ? client.ping() : client.connect());
  if (spec.select) await client.select(spec.select);
  const onEvent = ({ name }) => say({ event: name, app });
  apps.set(app, { client, shield: new Shield(client, { ...typed(settings), onEvent }) });
}

async function perform(call) {
  if (call.op === "open") return open(call);
  const { client, shield } = apps.get(call.app);
  const options = typed(call.options);
  switch (call.op) {
    case "close":
      for (const load of loads.values()) if (load.app === call.app) load.obey({ fail: true });
      if (!call.client_only) await shield.close();
      return void (await (driver === "ioredis" ? client.disconnect() : client.destroy()));
    case "invalidate":
      return shield.invalidate(call.key, options);
    case "add_to_filter":
      return shield.addToFilter(call.key, call.items);
    case "rebuild_filter":
      return shield.rebuildFilter(call.key, loaderFor(call), options);
    default: {
      aborts.set(call.id, new AbortController());
      const { signal } = aborts.get(call.id);
      return shield[camel(call.op)](call.key, loaderFor(call), { ...options, signal });
    }
  }
}

async function run(call) {
  try {
    const value = (await perform(call)) ?? null;
    say({ answer: call.id, value: value instanceof Map ? Object.fromEntries(value) : value });
  } catch (error) {
    const bad = error instanceof TypeError || error instanceof RangeError;
    say({
      answer: call.id,
      error: bad ? "BadInput" : error.constructor.name,
      message: error.message,
    });
  }
}

// Scenarios spell the numbers that JSON lacks as Python's json module does.
const parse = (line) =>
  JSON.parse(line.replace(/\b(NaN|Infinity)\b/g, '"number:$1"'), (_, value) =>
    value?.startsWith?.("number:") ? Number(value.slice(7)) : value,
  );

for await (const line of createInterface({ input: process.stdin })) {
  const order = parse(line);
  if ("load" in order) loads.get(order.load).obey(order);
  else if (order.op === "cancel") aborts.get(order.call).abort(new Cancelled());
  else run(order);
  if (order.then_block) {
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, order.then_block * 1000);
  }
}
