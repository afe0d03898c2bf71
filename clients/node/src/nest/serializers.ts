// ClassSerializerInterceptor hides fields by their object's class, which a hit no longer has.

import { isDeepStrictEqual } from "node:util";
import { ClassSerializerInterceptor, type ExecutionContext } from "@nestjs/common";
import { INTERCEPTORS_METADATA } from "@nestjs/common/constants.js";
import { type ApplicationConfig, Reflector } from "@nestjs/core";
import { lastValueFrom, of } from "rxjs";
import { asHit } from "../cache-manager/keyv.js";
import { isPlain } from "../codec.js";

function hasInstances(data: unknown): boolean {
  if (typeof data !== "object" || data === null) return false;
  if (data instanceof Date || Buffer.isBuffer(data)) return false;
  return !(Array.isArray(data) || isPlain(data)) || Object.values(data).some(hasInstances);
}

/** Stands for what a factory makes for each request, which may be any serializer. */
class UnknownSerializer extends ClassSerializerInterceptor {}

/** An interceptor is bound as an object or as a class. */
const isSerializer = (bound: { prototype?: unknown }) =>
  bound === ClassSerializerInterceptor ||
  bound instanceof ClassSerializerInterceptor ||
  bound.prototype instanceof ClassSerializerInterceptor;

/** The body as the serializer leaves it, if a hit's second pass through it changes nothing. */
async function serialized(bound: object, context: ExecutionContext, body: unknown) {
  const serializer =
    bound === ClassSerializerInterceptor ? new ClassSerializerInterceptor(new Reflector()) : bound;
  // A subclass may choose the fields by who is asking.
  if (serializer.constructor !== ClassSerializerInterceptor) return undefined;
  const pass = async (data: unknown) => {
    const next = { handle: () => of(data) };
    const results = await (serializer as ClassSerializerInterceptor).intercept(context, next);
    return asHit(await lastValueFrom(results));
  };
  const once = await pass(body);
  return isDeepStrictEqual(once, await pass(once)) ? once : undefined;
}

export class Serializers {
  readonly #logged = new Set<object>();

  constructor(
    private readonly application: ApplicationConfig,
    private readonly log: (message: string) => void,
  ) {}

  /** A copy of the body to store, or `undefined` if none is safe. */
  async storable(context: ExecutionContext, body: unknown): Promise<unknown> {
    const [controller, handler] = [context.getClass(), context.getHandler()];
    const bound = [controller, handler].flatMap(
      (target) => Reflect.getMetadata(INTERCEPTORS_METADATA, target) ?? [],
    );
    bound.push(...this.application.getGlobalInterceptors());
    for (const { metatype, inject } of this.application.getGlobalRequestInterceptors()) {
      bound.push(inject ? UnknownSerializer : (metatype ?? UnknownSerializer));
    }
    const [serializer, second] = bound.filter(isSerializer);
    // A serializer that has seen the body has left it plain.
    if (!serializer || !hasInstances(body)) return asHit(body);
    const copy = second ? undefined : await serialized(serializer, context, body);
    if (copy === undefined && !this.#logged.has(handler)) {
      this.#logged.add(handler);
      this.log(
        `${controller.name}.${handler.name} is not cached, as a hit would show the fields that ClassSerializerInterceptor hides. Bind that, and any global interceptor from a request-scoped factory, after ShieldInterceptor`,
      );
    }
    return copy;
  }
}
