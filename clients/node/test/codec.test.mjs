import assert from "node:assert/strict";
import { Readable } from "node:stream";
import { test } from "node:test";
import { runInNewContext } from "node:vm";
import { bytes, compressed, json, structured, throughJson } from "../dist/codec.js";
import { picker, Row, randomValue } from "./codec-values.mjs";

const stored = (codec, value) => Buffer.from(codec.encode(value));
const through = (codec, value) => codec.decode(stored(codec, value));

class Private {
  #id = 7;
  get id() {
    return this.#id;
  }
}

test("json converts dates, instances and whatever has toJSON", () => {
  const value = {
    at: new Date(0),
    row: new Row(7),
    url: new URL("https://a.example/"),
    error: Object.assign(new Error(), { toJSON: () => "converted" }),
    bare: Object.create(null),
    foreign: runInNewContext("({ list: [{}] })"),
    absent: undefined,
    method() {},
  };
  assert.deepEqual(through(json, value), {
    at: "1970-01-01T00:00:00.000Z",
    row: { id: 7 },
    url: "https://a.example/",
    error: "converted",
    bare: {},
    foreign: { list: [{}] },
  });
});

test("json refuses what would come back as something else, wherever it is", () => {
  const refused = [
    [new Response("body"), /Response/],
    [/a/, /RegExp/],
    [Object.assign(new Error("no"), { code: 7 }), /Error/],
    [new Map([[1, 2]]), /Map/],
    [runInNewContext("new Set([1])"), /Set/],
    [new WeakMap(), /WeakMap/],
    [Promise.resolve(), /Promise/],
    [new Uint8Array(1), /Uint8Array/],
    [Buffer.from("a"), /Buffer/],
    [new ArrayBuffer(1), /ArrayBuffer/],
    [new Headers({ a: "b" }), /Headers/],
    [new URLSearchParams("a=b"), /URLSearchParams/],
    [Readable.from([]), /Readable/],
    [[1].values(), /instance of/],
    [new Private(), /Private/],
    [new Date(Number.NaN), /invalid Date/],
    [Number.NaN, /NaN/],
    [-Infinity, /Infinity/],
    [1n, /bigint/],
    [[undefined], /undefined/],
    [[() => 1], /function/],
    [{ toJSON: () => new Map() }, /Map/],
  ];
  for (const [value, message] of refused) {
    for (const each of [value, [value], { deep: new Row(value) }]) {
      assert.throws(() => json.encode(each), { message });
    }
  }
  assert.throws(() => json.encode(() => 1), /function/);
  assert.throws(() => json.encode({ user: { tags: new Set() } }), /Set \(at "tags"\)/);
});

test("json stores what JSON.stringify does, for all that it accepts", () => {
  const pick = picker(1);
  for (let round = 0; round < 1000; round++) {
    const value = randomValue(pick, "json");
    assert.deepEqual(through(json, value), JSON.parse(JSON.stringify(value)));
  }
});

test("a loader's caller gets a copy that is just what its JSON decodes to", () => {
  const pick = picker(3);
  const inherits = Object.create(Object.assign(Object.create(null), { inherited: 1 }));
  const odd = [
    [-0, 0, "", false, "\ud800"],
    { at: new Date(0), gone: undefined, 2: "b", 1: "a", [Symbol()]: 1 },
    JSON.parse('{"__proto__": {"admin": true}}'),
    { constructor: 1 },
    inherits,
    new Row(7),
  ];
  for (const given of [...odd, ...Array.from({ length: 1000 }, () => randomValue(pick, "json"))]) {
    const { data, value } = throughJson(given);
    assert.equal(data, JSON.stringify(given));
    assert.deepEqual(value, JSON.parse(data));
  }
  const shared = { list: [{}] };
  assert.notEqual(throughJson(shared).value.list[0], shared.list[0]);
});

test("structured gives back what it was given", () => {
  const pick = picker(2);
  for (let round = 0; round < 1000; round++) {
    const value = randomValue(pick, "structured");
    assert.deepEqual(through(round % 2 ? structured : compressed(structured), value), value);
  }
  const ring = { absent: undefined };
  ring.next = ring;
  assert.deepEqual(through(structured, ring), ring);
});

test("structured refuses what would lose its class or its data", () => {
  for (const value of [new Response(), new URL("https://a.example"), new Private(), new Row(1)]) {
    for (const each of [value, { deep: [new Set([value])] }, new Map([[value, 1]])]) {
      assert.throws(() => structured.encode(each), new RegExp(value.constructor.name));
    }
  }
  assert.throws(() => structured.encode({ method() {} }), /cannot hold a function/);
  assert.throws(() => structured.encode([Symbol()]), /cannot hold a symbol/);
});

test("a caller that changes its buffer changes no other caller's", () => {
  for (const codec of [bytes, structured]) {
    const data = stored(codec, Buffer.from("abc"));
    codec.decode(data).fill(0);
    assert.deepEqual(codec.decode(data), Buffer.from("abc"));
  }
});

test("bytes takes only bytes", () => {
  assert.deepEqual(through(bytes, new Uint8Array([0, 255])), Buffer.from([0, 255]));
  assert.throws(() => bytes.encode("text"), /not a string/);
});

test("bytes of another format, or cut short, throw", () => {
  const codecs = [json, structured, compressed(), compressed(structured)];
  for (const reader of codecs) {
    for (const writer of codecs.filter((codec) => codec !== reader)) {
      for (const value of [0, "0", true, { a: [1] }]) {
        assert.throws(() => reader.decode(stored(writer, value)));
      }
    }
    assert.throws(() => reader.decode(stored(reader, { a: "text" }).subarray(0, -2)));
    assert.throws(() => reader.decode(Buffer.alloc(0)));
    assert.throws(() => reader.decode(Buffer.from('"é"', "latin1")));
  }
});

test("compressed shrinks a value and takes only a codec", () => {
  assert.ok(compressed().encode(Array(1000).fill("row")).length < 100);
  assert.throws(() => compressed({ level: 9 }), /takes a codec/);
  assert.throws(() => compressed().encode(/a/), /RegExp/);
});
