// Durations and OpenTelemetry. ../../tests/test_python_telemetry.py expects the same names.

import assert from "node:assert/strict";
import { test } from "node:test";
import { context, metrics, SpanStatusCode } from "@opentelemetry/api";
import { AsyncLocalStorageContextManager } from "@opentelemetry/context-async-hooks";
import {
  InMemoryMetricExporter,
  MeterProvider,
  PeriodicExportingMetricReader,
} from "@opentelemetry/sdk-metrics";
import {
  BasicTracerProvider,
  InMemorySpanExporter,
  SimpleSpanProcessor,
} from "@opentelemetry/sdk-trace-base";
import { Shield } from "cacheshield";
import { OpenTelemetry } from "cacheshield/opentelemetry";
import { closedClient, eventually, fake, gate, never, real } from "./support.mjs";

context.setGlobalContextManager(new AsyncLocalStorageContextManager().enable());
const KEY = "user:ann@example.com";

function sdk(t, options) {
  const [spans, exporter] = [new InMemorySpanExporter(), new InMemoryMetricExporter(1)];
  const tracerProvider = new BasicTracerProvider({
    spanProcessors: [new SimpleSpanProcessor(spans)],
  });
  const reader = new PeriodicExportingMetricReader({ exporter });
  const meterProvider = new MeterProvider({ readers: [reader] });
  t.after(() => meterProvider.shutdown());
  const tracer = tracerProvider.getTracer("app");
  const span = (name, work) =>
    tracer.startActiveSpan(name, (each) => work().finally(() => each.end()));
  const collect = async () => {
    await reader.forceFlush();
    return exporter.getMetrics().at(-1).scopeMetrics[0].metrics;
  };
  const shown = ({ attributes, events, status }) => [attributes, events, status];
  return {
    meterProvider,
    observer: new OpenTelemetry({ tracerProvider, meterProvider, ...options }),
    span,
    query: () => new Promise(setImmediate).then(() => span("query", async () => 1)),
    spans: (name) => spans.getFinishedSpans().filter((each) => each.name === name),
    points: async (name) =>
      (await collect()).find(({ descriptor }) => descriptor.name === name).dataPoints,
    metricsText: async () => JSON.stringify(await collect()),
    spansText: () => JSON.stringify(spans.getFinishedSpans().map(shown)),
  };
}

const isChild = (span, parent) => span.parentSpanContext.spanId === parent.spanContext().spanId;

for (const kind of ["foreground", "background", "direct"]) {
  test(`a ${kind} load is the parent of its loader's spans`, async (t) => {
    const { observer, span, spans, query, points } = sdk(t);
    const settings = { observer, background: kind === "background" };
    let shield;
    if (kind === "direct") {
      shield = new Shield(closedClient(), { ...settings, ttl: "1m", logger: { warn() {} } });
    } else {
      ({ shield } = real(t, settings));
      await shield.set(KEY, 0);
      await shield.invalidate(KEY, { stale: "1m" });
    }
    await span("request", () => shield.getOrLoad(KEY, query));
    await shield.close();
    const [[request], [load], [inner]] = ["request", "cacheshield.load", "query"].map(spans);
    assert.ok(isChild(inner, load) && isChild(load, request));
    const labels = { "cacheshield.load.kind": kind, "cacheshield.outcome": "ok" };
    assert.deepEqual(load.attributes, { ...labels, "cacheshield.key_count": 1 });
    const [{ attributes, value }] = await points("cacheshield.load.duration");
    assert.deepEqual([attributes, value.count], [labels, 1]);
  });
}

test("calls that travel together keep their own parents", async (t) => {
  const { observer, span, spans, query } = sdk(t, { keys: true });
  const { shield } = real(t, { observer });
  await Promise.all(["a", "b", "c"].map((key) => span(key, () => shield.getOrLoad(key, query))));
  const loads = spans("cacheshield.load");
  const own = loads.map((load) => isChild(load, spans(load.attributes["cacheshield.keys"][0])[0]));
  assert.deepEqual(own, [true, true, true]);
});

test("hits are counted and make no span", async (t) => {
  const { observer, spans, points } = sdk(t, { name: "users" });
  const { shield } = real(t, { observer });
  for (let i = 0; i < 3; i++) await shield.getOrLoad(KEY, () => 1);
  const events = await points("cacheshield.events");
  const counts = events.map(({ attributes, value }) => [attributes["cacheshield.event"], value]);
  assert.deepEqual(Object.fromEntries(counts), { load: 1, hit: 2 });
  const [{ attributes, value }] = await points("cacheshield.read.duration");
  assert.deepEqual(attributes, { "cacheshield.name": "users", "cacheshield.event": "hit" });
  assert.deepEqual([value.count, spans("cacheshield.load").length], [2, 1]);
});

for (const ending of ["ok", "OriginFailedError", "ShieldTimeoutError", "cancelled"]) {
  test(`a wait is a span: ${ending}`, async (t) => {
    const { observer, span, spans, points, spansText } = sdk(t);
    const [ends, load, abort] = [[], gate(), new AbortController()];
    const { shield, events } = real(t, { observer, onEnd: (event) => ends.push(event) });
    const first = shield.getOrLoad(KEY, load.load).catch(() => {});
    await load.started;
    const timeout = ending === "ShieldTimeoutError" ? "1s" : "30s";
    const wait = () => shield.getOrLoad(KEY, never, { timeout, signal: abort.signal });
    const failure = span("request", wait).then(
      () => undefined,
      (error) => error,
    );
    await eventually(() => events.includes("wait"));
    if (ending === "cancelled") abort.abort();
    if (ending === "cancelled" || ending === "ShieldTimeoutError") await failure;
    load.open(ending === "OriginFailedError" ? Promise.reject(new Error("no")) : 1);
    const [error] = await Promise.all([failure, first]);
    assert.ok(isChild(spans("cacheshield.wait")[0], spans("request")[0]));
    const labels = ending.endsWith("Error")
      ? { "cacheshield.outcome": "error", "error.type": ending }
      : { "cacheshield.outcome": ending };
    assert.deepEqual((await points("cacheshield.wait.duration"))[0].attributes, labels);
    const waits = ends.filter(({ name }) => name === "wait_ended");
    const seen = waits.map((end) => [end.key, end.error?.name, end.durationMs > 0]);
    assert.deepEqual(seen, [[KEY, error?.name, true]]);
    assert.ok(!spansText().includes(KEY));
  });
}

test("a batch is one span", async (t) => {
  const { observer, spans, metricsText } = sdk(t, { keys: true });
  const { shield } = real(t, { observer, limit: { name: "tenant-7", loads: 1 } });
  const keys = Array.from({ length: 40 }, (_, i) => `k${i}`);
  await shield.getMany(keys, () => ({}));
  const [{ attributes }] = spans("cacheshield.load");
  assert.equal(attributes["cacheshield.key_count"], 40);
  assert.deepEqual(attributes["cacheshield.keys"], keys.slice(0, 32));
  assert.equal(attributes["cacheshield.limit"], "tenant-7");
  assert.ok(!(await metricsText()).includes("tenant-7"));
});

for (const keys of [false, true]) {
  test(`an error is recorded, and shows its key only if asked: ${keys}`, async (t) => {
    const { observer, spans, spansText, metricsText } = sdk(t, { keys });
    const { shield } = real(t, { observer });
    const fail = () => Promise.reject(new RangeError(`no row\n    at ${KEY}`));
    await assert.rejects(shield.getOrLoad(KEY, fail), RangeError);
    const [{ status, attributes, events }] = spans("cacheshield.load");
    assert.deepEqual([status.code, attributes["error.type"]], [SpanStatusCode.ERROR, "RangeError"]);
    assert.match(events[0].attributes["exception.stacktrace"], /telemetry\.test/);
    assert.equal("exception.message" in events[0].attributes, keys);
    assert.equal(spansText().includes(KEY), keys);
    assert.ok(!(await metricsText()).includes(KEY));
  });
}

test("a loader that never ends still ends its span", async (t) => {
  const { observer, spans } = sdk(t);
  const { shield } = real(t, { observer });
  const [load, abort] = [gate(), new AbortController()];
  const call = shield.getOrLoad("cancelled", load.load, { signal: abort.signal });
  await load.started;
  abort.abort();
  await assert.rejects(call);
  await assert.rejects(shield.getOrLoad("late", gate().load, { timeout: "1s" }));
  const endings = spans("cacheshield.load").map(
    ({ attributes }) => attributes["error.type"] ?? attributes["cacheshield.outcome"],
  );
  assert.deepEqual(endings, ["cancelled", "ShieldTimeoutError"]);
});

test("events carry durations, and onEvent hears of no ends", async (t) => {
  const [events, ends] = [[], []];
  const { shield } = real(t, { onEvent: (e) => events.push(e), onEnd: (e) => ends.push(e) });
  let took;
  await shield.getOrLoad("k", async () => {
    const began = performance.now();
    await new Promise(setImmediate);
    took = performance.now() - began;
    return 1;
  });
  await shield.getOrLoad("k", never);
  await assert.rejects(shield.getOrLoad("bad", never));
  const timed = ({ name, durationMs }) => `${name} ${durationMs > 0}`;
  assert.deepEqual(events.map(timed), ["load false", "hit true", "load false", "load_failed true"]);
  assert.deepEqual(ends.map(timed), ["load_ended true", "load_ended true"]);
  assert.ok(ends[0].durationMs >= took && !ends[0].error && ends[1].error);
});

test("a broken observer is only logged", async (t) => {
  const twice = (start) => [start(), start(), never()];
  for (const begin of [never, () => ({ run: never, end: never }), () => ({ run: twice })]) {
    const { shield, logged } = fake(t, { observer: { event: never, begin } });
    let loads = 0;
    assert.deepEqual([await shield.getOrLoad("k", () => ++loads), loads], [1, 1]);
    assert.match(logged.at(-1), /the observer threw/);
  }
});

test("bad settings are refused", (t) => {
  assert.throws(() => fake(t, { observer: OpenTelemetry }), /observer must be an object/);
  assert.throws(() => new OpenTelemetry({ keys: "false" }), /keys must be/);
  assert.throws(() => new OpenTelemetry({ key: true }), /key/);
});

test("it finds an SDK that starts later", async (t) => {
  const { shield } = fake(t, { observer: new OpenTelemetry() });
  await shield.getOrLoad("before", () => 1);
  const { meterProvider, points } = sdk(t);
  metrics.setGlobalMeterProvider(meterProvider);
  await shield.getOrLoad("after", () => 1);
  assert.equal((await points("cacheshield.load.duration"))[0].value.count, 1);
});
