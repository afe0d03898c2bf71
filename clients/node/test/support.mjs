// What the tests that need a server share. ../../tests/test_node.py starts it.

import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { Shield } from "cacheshield";
import { FakeShield } from "cacheshield/testing";
import { Redis } from "ioredis";

/** So that a stalled machine doesn't pass for an outage. */
const PATIENT = { redisTimeout: "20s" };

/** Settings that record a shield's events and log. */
function recorded() {
  const [events, logged] = [[], []];
  const onEvent = ({ name }) => events.push(name);
  return { events, logged, hooks: { onEvent, logger: { warn: (line) => logged.push(line) } } };
}

/** A shield on the server, under a prefix of its own. */
export function real(t, settings = {}) {
  const url = process.env.CACHESHIELD_URL;
  assert.ok(url, "set CACHESHIELD_URL to a server with the module, as test_node.py does");
  const { hooks, ...records } = recorded();
  const redis = new Redis(url);
  const prefix = `${randomUUID()}:`;
  const shield = new Shield(redis, { ttl: "1m", prefix, ...PATIENT, ...hooks, ...settings });
  t.after(() => shield.close().finally(() => redis.disconnect()));
  return { shield, redis, prefix, ...records };
}

export function fake(_t, settings = {}) {
  const { hooks, ...records } = recorded();
  return { shield: new FakeShield({ ttl: "1m", ...hooks, ...settings }), ...records };
}

/** A loader that ends when the test says. */
export function gate() {
  const gate = {};
  const result = new Promise((resolve) => Object.assign(gate, { open: resolve }));
  gate.started = new Promise((started) => {
    gate.load = () => {
      started();
      return result;
    };
  });
  return gate;
}

export const never = () => assert.fail("the loader ran");

export async function eventually(condition) {
  const end = performance.now() + 20_000;
  while (!(await condition())) {
    assert.ok(performance.now() < end, `it never happened: ${condition}`);
    await sleep(5);
  }
}

/** Settings for a cache on the server, under a prefix of its own. */
export function cacheSettings(settings = {}) {
  const client = settings.client ?? new Redis(process.env.CACHESHIELD_URL);
  return { client, prefix: `${randomUUID()}:`, ...PATIENT, ...recorded().hooks, ...settings };
}

/** A client that is closed, so that every command finds Redis down. */
export function closedClient() {
  const client = new Redis(process.env.CACHESHIELD_URL, { lazyConnect: true });
  client.disconnect();
  return client;
}
