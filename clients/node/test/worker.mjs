// Makes the calls that a scenario asks for, on ioredis or on node-redis. See ../../tests/apps.py.

import { AsyncLocalStorage, AsyncResource } from "node:async_hooks";
import { createInterface } from "node:readline";
import { setImmediate, setTimeout as sleep } from "node:timers/promises";
import { format } from "node:util";
import { Shield } from "cacheshield";

const driver = process.argv[2];
const { CACHESHIELD_IOREDIS = "ioredis", CACHESHIELD_NODE_REDIS = "redis" } = process.env;
const imported = await import(driver === "ioredis" ? CACHESHIELD_IOREDIS : CACHESHIELD_NODE_REDIS);
// Both are CommonJS, and Node can't see every version's named exports.
const library = imported.default;
const tenant = new AsyncLocalStorage();
const apps = new Map();
const loads = new Map();
const aborts = new Map();

class LoaderError extends Error {}
class NotFound extends Error {}
class Cancelled extends Error {}

const shouting = {
  encode: (value) => value.toUpperCase(),
  decode: (data) => data.toString().toLowerCase(),
};

const versioned = (writes, reads) => ({
  encode: (value) => Buffer.from(`${writes}:${value}`),
  decode(data) {
    const [version, ...value] = data.toString().split(":");
    if (version !== reads) throw new Error(`unknown version ${version}`);
    return value.join(":");
  },
});

const WORDS = {
  codec: {
    shouting,
    v1: versioned("v1", "v1"),
    v2: versioned("v2", "v2"),
    "one-way": versioned("v1", "v2"),
  },
  missing: {
    type: NotFound,
    types: [SyntaxError, NotFound],
    test: (error) => error instanceof NotFound,
  },
};

const member = (name) => (value) => {
  if (name in value) return value[name];
  throw new Error("no such member");
};

const say = (message) => console.log(JSON.stringify(message));
const camel = (name) => name.replace(/_(.)/g, (_, letter) => letter.toUpperCase());

function ioredis({ kind, port, prefix, socket_timeout, protocol, username, password }) {
  const node = { host: "127.0.0.1", port };
  const options = { keyPrefix: prefix, protocol, username, password };
  if (socket_timeout) options.commandTimeout = socket_timeout * 1000;
  if (kind === "cluster") return new library.Cluster([node], { redisOptions: options });
  const target = kind === "sentinel" ? { sentinels: [node], name: "cache" } : node;
  return new library({ ...target, ...options });
}

function nodeRedis({ kind, port, prefix, protocol, pooled, username, password }) {
  const socket = { host: "127.0.0.1", port };
  const options = { keyPrefix: prefix, ...(protocol && { RESP: protocol }) };
  const login = { username, password };
  if (kind === "cluster") {
    return library.createCluster({ rootNodes: [{ socket }], defaults: login, ...options });
  }
  if (pooled) return library.createClientPool({ socket, ...login, ...options });
  if (kind === "standalone") return library.createClient({ socket, ...login, ...options });
  const sentinel = { sentinelRootNodes: [socket], name: "cache", nodeClientOptions: login };
  return library.createSentinel({ ...sentinel, ...options });
}

function typed(given = {}) {
  const options = Object.fromEntries(Object.entries(given).map(([name, v]) => [camel(name), v]));
  if (options.guard) options.guard = { item: (key) => key.split(":")[1], ...options.guard };
  for (const [name, value] of Object.entries(options)) {
    options[name] = value?.member ? member(value.member) : (WORDS[name]?.[value] ?? value);
  }
  return options;
}

function carry(app) {
  const callers = tenant.getStore();
  return async (load) => {
    try {
      return await tenant.run(`${callers} carried`, load);
    } finally {
      say({ event: "unwrapped", app, key: null, failed: false });
    }
  };
}

function shieldOn(client, { app, settings: given }) {
  const settings = typed(given);
  if (settings.aroundBackground === "carry") settings.aroundBackground = () => carry(app);
  return new Shield(client, {
    ...settings,
    onEvent: ({ name, key, error }) => say({ event: name, app, key: key ?? null, failed: !!error }),
    logger: { warn: (...parts) => say({ log: format(...parts) }) },
  });
}

function loaderFor(call) {
  return (first) =>
    new Promise((resolve, reject) => {
      const keys = Array.isArray(first) ? first : null;
      const obey = (order) => {
        if (order.id) run(order);
        else if (order.fail) reject(order.fail === "NotFound" ? new NotFound() : new LoaderError());
        else resolve(order.value === "an iterator" ? new Map().entries() : order.value);
      };
      say({ load: loads.size, app: call.app, keys, tenant: tenant.getStore() ?? null });
      loads.set(loads.size, { app: call.app, obey: AsyncResource.bind(obey) });
      if (call.gives_up) first.signal.onabort = () => resolve(null);
      if (call.raises) sleep((call.takes ?? 0) * 1000).then(() => obey({ fail: call.raises }));
      if (!("returns" in call)) return;
      const value = keys ? new Map(keys.map((key) => [key, call.returns + key])) : call.returns;
      sleep((call.takes ?? 0) * 1000).then(() => resolve(value));
    });
}

/** A loop whose loader reads a variable that the loop goes on to change. */
async function walkPages(shield) {
  let page = 1;
  while (page <= 3) {
    await shield.getOrLoad(`page:${page}`, () => setImmediate().then(() => page));
    page += 1;
  }
}

async function open(call) {
  const spec = call.client;
  const client = driver === "ioredis" ? ioredis(spec) : nodeRedis(spec);
  client.on("error", () => {});
  await (driver === "ioredis" ? client.ping() : client.connect());
  if (spec.select) await client.select(spec.select);
  apps.set(call.app, { client, shield: shieldOn(client, call) });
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
    case "try_settings":
      return shieldOn(client, call).close();
    case "walk_pages":
      return walkPages(shield);
    case "cached": {
      const wrapped = shield.cached(call.key, loaderFor(call), options);
      return call.method ? wrapped[call.method](call.arguments) : wrapped(call.arguments);
    }
    case "get": {
      const value = await shield.get(call.key, options);
      return value === undefined ? "a miss" : value;
    }
    case "set":
      return shield.set(call.key, call.value, options);
    case "invalidate":
      return shield.invalidate(call.key, options);
    case "invalidate_many":
      return shield.invalidateMany(call.key, options);
    case "invalidate_tags":
      return shield.invalidateTags(call.key, options);
    case "add_to_filter":
      return shield.addToFilter(call.key, call.items);
    case "rebuild_filter":
    case "keep_filter":
      return shield[camel(call.op)](call.key, loaderFor(call), options);
    case "crowd": {
      const get = (key) => shield.getOrLoad(key, loaderFor(call), options);
      return Promise.all(call.key.map((key) => get(key).catch((error) => error.constructor.name)));
    }
    default: {
      aborts.set(call.id, new AbortController());
      const { signal } = aborts.get(call.id);
      return shield[camel(call.op)](call.key, loaderFor(call), { ...options, signal });
    }
  }
}

async function run(call) {
  try {
    const value = (await tenant.run(call.tenant, perform, call)) ?? null;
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
  else if (order.op === "together") order.calls.forEach(run);
  else run(order);
  if (order.then_block) {
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, order.then_block * 1000);
  }
}
