/**
 * Templates for keys, for tags and for a guard's items.
 *
 * A key can be read back into its fields, so different values can't share one. Each step loses
 * nothing: a value becomes text, a string that would pass for another kind of value is escaped, and
 * so is a field that would seem to end early. Ordinary ids and words pass through all three
 * unchanged. Strings, integers, booleans and null give the keys that they give in Python.
 */

import { inspect, types } from "node:util";
import { isPlain, kindOf } from "./codec.js";

type Template = (args: readonly unknown[]) => string;
type Write = (value: unknown) => string;

interface Field {
  about: string;
  path: string[];
  after: string;
}

const TOKEN = /\{\{|\}\}|\{([^{}]*)\}|[{}]|[^{}]+/g;
const PATH = /^(0|[1-9]\d*|[\p{ID_Start}_$][\p{ID_Continue}$]*)(\.[\p{ID_Continue}$]+)*$/u;
/** The text of a value that isn't a scalar, or the escape of such a text's first character. */
const LOOKALIKE =
  /^(?:(?:None|True|False|set\(\)|\[.*\]|\(.*\)|\{.*\}|b'.*'|b".*")$|%(?:25|28|46|4E|54|5B|62|73|7B))/s;
const SURROGATE_OR_ITS_ESCAPE = /\p{Surrogate}|%(?=u[0-9A-F]{4})/gu;
/** Most strings, which need no closer look. */
const ORDINARY = /^[0-9ac-rt-z][\w :.@-]*$/;
const NOT_IN_AN_ESCAPE = /[^%0-9A-F]/u;

/** Compiles a key's template: `{id}` is a property of the first argument, and `{0}` an argument. */
export function keyTemplate(template: string): Template {
  return compile(
    template,
    (field, last) => (last ? text : endingAtSeparator(field)),
    "; pass null for a field with no value",
  );
}

/** Compiles a guard's template. Nothing is escaped, as the item must match what was added. */
export function itemTemplate(template: string): Template {
  return compile(template, () => verbatim("a filter's item"));
}

/** Compiles a tag's template. Nothing is escaped, as the tag must match what is invalidated. */
export function tagTemplate(template: string): Template {
  if (/\$\{/.test(template)) {
    throw new TypeError(
      `the tag template ${JSON.stringify(template)} has a "$" before a field: write {id}`,
    );
  }
  return compile(template, () => verbatim("a field of a tag"));
}

function compile(
  template: string,
  writer: (field: Field, last: boolean) => Write,
  ifMissing = "",
): Template {
  const { head, fields } = parse(template);
  const parts = fields.map((field, at) => ({
    field,
    write: writer(field, at === fields.length - 1),
  }));
  return (args) => {
    let result = head;
    for (const { field, write } of parts) {
      const value = read(field, args, ifMissing);
      try {
        result += write(value) + field.after;
      } catch (cause) {
        throw new TypeError(`${field.about}: ${(cause as Error).message}`, { cause });
      }
    }
    return result;
  };
}

function parse(template: string): { head: string; fields: Field[] } {
  if (typeof template !== "string") {
    throw new TypeError(`a template is a string, not ${inspect(template)}`);
  }
  const quoted = JSON.stringify(template);
  if (/\p{Surrogate}/u.test(template)) {
    throw new TypeError(`the template ${quoted} has a lone surrogate`);
  }
  const start = { after: "" };
  const fields: Field[] = [];
  for (const [token, name] of template.matchAll(TOKEN)) {
    if (name !== undefined) {
      const about = `the field ${token} of ${quoted}`;
      if (!PATH.test(name)) {
        throw new TypeError(
          `${about} is malformed: write {id}, {user.id} or {0}; a literal brace is written twice`,
        );
      }
      fields.push({ about, path: (/^\d/.test(name) ? name : `0.${name}`).split("."), after: "" });
    } else if (token === "{" || token === "}") {
      throw new TypeError(
        `the template ${quoted} is malformed (a single ${token}); a literal brace is written twice`,
      );
    } else {
      (fields.at(-1) ?? start).after += token === "{{" || token === "}}" ? token[0] : token;
    }
  }
  return { head: start.after, fields };
}

function read({ about, path }: Field, args: readonly unknown[], ifMissing: string): unknown {
  let value: unknown = args;
  for (const name of path) {
    if (typeof value !== "object" || value === null) {
      const hint = Object.is(value, args[0]) ? "; the first argument itself is {0}" : "";
      throw new TypeError(
        `${about} needs an object with the property ${name}, not ${kindOf(value)}${hint}`,
      );
    }
    value = (value as Record<string, unknown>)[name];
    if (value === undefined) {
      throw new TypeError(`${about} is missing or undefined${ifMissing}`);
    }
  }
  return value;
}

function verbatim(what: string): Write {
  return (value) => {
    if (typeof value === "string") return value;
    if (typeof value === "bigint" || Number.isFinite(value)) return String(value);
    throw new TypeError(`${what} is a string, a number or a bigint, not ${kindOf(value)}`);
  };
}

/** Escapes a field that has another after it, so that it ends where its separator is found. */
function endingAtSeparator({ about, after }: Field): Write {
  const mark = NOT_IN_AN_ESCAPE.exec(after)?.[0];
  if (mark === undefined) {
    throw new TypeError(
      `${about} needs a separator such as ":" before the next field,` +
        " or different values could share a key",
    );
  }
  const code = percent(mark);
  const falseEscape = new RegExp(`%(?=25|${code.slice(1)})`, "g");
  return (value) => {
    let result = text(value);
    if (result.includes("%")) result = result.replace(falseEscape, "%25");
    const early = result.includes(mark) && (result + after).indexOf(after) < result.length;
    return early ? result.replaceAll(mark, code) : result;
  };
}

function percent(character: string): string {
  return Buffer.from(character).toString("hex").toUpperCase().replace(/../g, "%$&");
}

function text(value: unknown): string {
  if (typeof value === "string") return escaped(value);
  if (typeof value === "number" || typeof value === "bigint") return String(value);
  if (types.isDate(value)) return value.toISOString();
  if (value instanceof URL) return escaped(value.href);
  return literal(value, []);
}

function escaped(value: string): string {
  if (ORDINARY.test(value)) return value;
  const whole = value.replace(SURROGATE_OR_ITS_ESCAPE, codeUnit);
  return LOOKALIKE.test(whole) ? percent(whole.charAt(0)) + whole.slice(1) : whole;
}

function codeUnit(character: string): string {
  return `%u${character.charCodeAt(0).toString(16).toUpperCase().padStart(4, "0")}`;
}

/** Source-like text, sorted where order doesn't count, and only for the types known here. */
function literal(value: unknown, parents: readonly unknown[]): string {
  if (value === null) return "None";
  if (typeof value === "boolean") return value ? "True" : "False";
  if (typeof value === "string") return JSON.stringify(value);
  if (typeof value === "number" || value === undefined) return String(value);
  if (typeof value === "bigint") return `${value}n`;
  if (types.isDate(value)) return `Date(${value.toISOString()})`;
  if (value instanceof URL) return `URL(${JSON.stringify(value.href)})`;
  if (types.isUint8Array(value)) {
    return `b'${Buffer.from(value).toString("hex").replace(/../g, "\\x$&")}'`;
  }
  if (parents.includes(value)) throw new TypeError("it contains itself");
  const chain = [...parents, value];
  const inner = (each: unknown) => literal(each, chain);
  const pair = ([key, each]: [unknown, unknown]) => `${inner(key)}: ${inner(each)}`;
  const unordered = (members: string[]) => `{${members.sort().join(", ")}}`;
  if (Array.isArray(value)) return `[${Array.from(value, inner).join(", ")}]`;
  if (types.isSet(value)) return value.size ? unordered(Array.from(value, inner)) : "set()";
  if (types.isMap(value)) return `(Map: ${unordered(Array.from(value, pair))})`;
  if (isPlain(value)) {
    // Query builders keep their operators under symbols, which have no text to tell them apart.
    const symbols = Object.getOwnPropertySymbols(value);
    const hidden = symbols.find((key) => Object.prototype.propertyIsEnumerable.call(value, key));
    if (hidden === undefined) return unordered(Object.entries(value).map(pair));
    return inner(hidden);
  }
  throw new TypeError(
    `${kindOf(value)} has no stable text for a key; name a property that identifies it,` +
      " as in {user.id}, or use a function in place of the template",
  );
}
