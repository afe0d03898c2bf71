import assert from "node:assert/strict";
import { parse } from "node:querystring";
import { test } from "node:test";
import { inspect, isDeepStrictEqual } from "node:util";
import { runInNewContext } from "node:vm";
import { itemTemplate, keyTemplate } from "../dist/keys.js";
import { picker, Row } from "./codec-values.mjs";

const key = (template, ...args) => keyTemplate(template)(args);

test("fields are properties of the first argument, or positions", () => {
  assert.equal(key("u:{id}:{user.id}", { id: 7, user: new Row(8n) }), "u:7:8");
  assert.equal(key("u:{1}:{0.id}", { id: 7 }, "de"), "u:de:7");
  assert.equal(key("{{user:{0}}}:{{{1}}}", 7, "cart"), "{user:7}:{cart}");
  assert.equal(key("everything"), "everything");
});

test("ordinary ids and words are not escaped", () => {
  const words = ["", "ann+news@example.com", "my-first_post", "東京😀", "50%", "a%20b", "null"];
  for (const value of [7, -1.5, ...words]) {
    assert.equal(key("k:{0}:{0}", value), `k:${value}:${value}`);
  }
  const url = "https://example.com/a%2Fb?q=x%3Ay%25";
  assert.equal(key("k:{0}", url), `k:${url}`);
  assert.equal(key("k:{0}", new URL(url)), `k:${url}`);
  assert.equal(key("k:{0}", new Date(0)), "k:1970-01-01T00:00:00.000Z");
});

test("a separator in a field does not give another call's key", () => {
  assert.equal(key("doc:{0}:{1}", "acme:eu", "plan"), "doc:acme%3Aeu:plan");
  assert.equal(key("doc:{0}:{1}", "acme", "eu:plan"), "doc:acme:eu:plan");
});

test("equal containers share a key, whatever their order", () => {
  const pairs = Object.entries({ a: "1", b: "2" });
  for (const make of [Object.fromEntries, (each) => new Map(each), (each) => new Set(each)]) {
    assert.equal(key("{0}", make(pairs)), key("{0}", make(pairs.toReversed())));
  }
  for (const other of [parse("b=2&a=1"), runInNewContext('({ b: "2", a: "1" })')]) {
    assert.equal(key("{0}", other), '{"a": "1", "b": "2"}');
  }
});

test("a value without stable text is refused by its field's name", () => {
  for (const value of [new Row(1), () => 1, Symbol("a"), /a/, { [Symbol("gt")]: 5 }]) {
    for (const q of [value, [{ deep: value }]]) {
      assert.throws(() => key("k:{q}", { q }), /field \{q\}.*no stable text.*name a property/);
    }
  }
  const ring = [];
  ring.push(ring);
  assert.throws(() => key("k:{0}", ring), /field \{0\}.*contains itself/);
  assert.throws(() => key("k:{0}", new Date(Number.NaN)), /field \{0\}.*Invalid time/);
});

test("a missing property is an error that names it", () => {
  assert.throws(() => key("k:{idd}", { id: 7 }), /field \{idd\}.*missing/);
  assert.throws(() => key("k:{1}", 7), /field \{1\}.*missing/);
  assert.throws(() => key("k:{user.id}", { user: null }), /field \{user.id\}.*not null$/);
  assert.throws(() => key("k:{length}", "abc"), /field \{length\}.*itself is \{0\}/);
});

test("a bad template is refused when compiled", () => {
  for (const template of ["k:{id", "k:id}", "k:{}", "{a.}", "{a b}", "{a:05d}", "{a[0]}", "{01}"]) {
    assert.throws(() => keyTemplate(template), /malformed/);
    assert.throws(() => itemTemplate(template), /malformed/);
  }
  assert.throws(() => keyTemplate("{a}{b}"), /field \{a\}.*needs a separator/);
  assert.throws(() => keyTemplate("{a}%1{b}"), /needs a separator/);
  assert.throws(() => keyTemplate("\ud83d{a}"), /surrogate/);
  assert.throws(() => keyTemplate(7), /a template is a string/);
});

test("an item is the id's own text", () => {
  assert.equal(itemTemplate("{pk}")([{ pk: "None" }]), "None");
  assert.equal(itemTemplate("{0}:{1}{2}")(["a:%25", 7, 8n]), "a:%25:78");
  for (const pk of [null, true, [7], Number.NaN]) {
    assert.throws(() => itemTemplate("{pk}")([{ pk }]), /field \{pk\}.*a filter's item/);
  }
});

const PIECES = [...':a%, "\\[](){}😀', "%25", "%4E", "one", "None", "\ud83d", "\ufffd", "%uD83D"];
const randomText = (pick, pieces) =>
  Array.from({ length: pick([0, 1, 2, 3]) }, () => pick(pieces)).join("");

function randomField(pick, depth = 2) {
  const list = () => Array.from({ length: pick([0, 1, 2]) }, () => randomField(pick, depth - 1));
  const pairs = () => list().map((each) => [randomText(pick, PIECES), each]);
  const scalars = [
    () => randomText(pick, PIECES),
    () => pick([null, true, false, 2, -2.5, new Date(0), Buffer.from("a"), Buffer.alloc(0)]),
  ];
  const containers = [
    list,
    () => new Set(list()),
    () => new Map(pairs()),
    () => Object.fromEntries(pairs()),
  ];
  return pick(depth ? [...scalars, ...containers] : scalars)();
}

/** A number or a date may share a key with its own text. */
function identity(value) {
  if (value instanceof Date) return value.toISOString();
  return typeof value === "number" ? String(value) : value;
}

function collisionCheck(template) {
  const [make, seen] = [keyTemplate(template), new Map()];
  const check = (fields) => {
    const sent = Buffer.from(make(fields)).toString();
    const [now, earlier] = [fields.map(identity), seen.get(sent)];
    if (earlier && !isDeepStrictEqual(earlier, now)) assert.fail(inspect([sent, earlier, now]));
    seen.set(sent, now);
    return sent;
  };
  return { check, seen };
}

test("no two values share a key", () => {
  const [pick, { check, seen }] = [picker(1), collisionCheck("{0}")];
  for (let round = 0; round < 10_000; round++) check([check([randomField(pick)])]);
  assert.ok(seen.size > 5000);
});

test("no two sets of fields share a key", () => {
  for (const separator of [":", "::", ":a:", "%:", "3A:", "u", ", ", "😀", "N"]) {
    const pick = picker(separator);
    const { check, seen } = collisionCheck(`{0}${separator}{1}`);
    const codes = [...separator].map((mark) =>
      Buffer.from(mark).toString("hex").toUpperCase().replace(/../g, "%$&"),
    );
    const pieces = [...separator, separator, ...codes, "%", "25", "%25"];
    const field = () => (pick([0, 0, 1]) ? randomField(pick, 1) : randomText(pick, pieces));
    for (let round = 0; round < 2000; round++) {
      // Only near neighbours could collide, so the key is cut again at each separator.
      const cuts = check([field(), field()]).split(separator);
      for (let at = 1; at < cuts.length; at++) {
        check([cuts.slice(0, at).join(separator), cuts.slice(at).join(separator)]);
      }
    }
    assert.ok(seen.size > 1000);
  }
});
