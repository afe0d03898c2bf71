import { CACHE_TTL_METADATA, CacheInterceptor } from "@nestjs/cache-manager";
import {
  type CallHandler,
  type ExecutionContext,
  Injectable,
  ServiceUnavailableException,
} from "@nestjs/common";
import { SSE_METADATA } from "@nestjs/common/constants.js";
import { from, lastValueFrom, type Observable, of, toArray } from "rxjs";
import { ShieldCache } from "../cache-manager.js";
import { LimitFullError, OriginFailedError, ShieldTimeoutError } from "../errors.js";
import { ROUTE_OPTIONS, type RouteOptions } from "./route.js";
import { hasSharedHeaders, isAnonymous, isData, type Request, type Response } from "./sharing.js";

type Ttl = number | ((context: ExecutionContext) => number | Promise<number>);

const OVERLOADS = [LimitFullError, OriginFailedError, ShieldTimeoutError];

/** In place of `CacheInterceptor`, with its keys. One request in the fleet runs the handler. */
@Injectable()
export class ShieldInterceptor extends CacheInterceptor {
  onModuleInit(): void {
    if (this.cacheManager instanceof ShieldCache) return;
    throw new TypeError("ShieldInterceptor needs ShieldCacheModule in place of CacheModule");
  }

  override async intercept(
    context: ExecutionContext,
    next: CallHandler,
  ): Promise<Observable<unknown>> {
    const route = this.#metadata<RouteOptions>(ROUTE_OPTIONS, context) ?? {};
    const { shared = false, tags, storeIf, ...options } = route;
    const key = this.#admits(context, shared) && (await this.trackBy(context));
    if (!key) return next.handle();

    const http = context.getType() === "http" ? context.switchToHttp() : undefined;
    const request = http?.getRequest<Request>();
    const response = http?.getResponse<Response>();
    const status = response?.statusCode;
    let ttl: number | undefined;
    let results: unknown[] | undefined;
    const handle = async () => {
      const given = this.#metadata<Ttl>(CACHE_TTL_METADATA, context);
      ttl = typeof given === "function" ? await given(context) : given;
      this.setHeadersWhenHttp(context, undefined);
      const emitted = await lastValueFrom(next.handle().pipe(toArray()));
      results = emitted;
      // The handler, or an inner interceptor, may have found out who is asking.
      const shareable =
        emitted.length === 1 &&
        (!request || shared || isAnonymous(request)) &&
        (!response || (response.statusCode === status && hasSharedHeaders(response, shared)));
      return shareable && isData(emitted[0]) ? emitted[0] : undefined;
    };

    try {
      const name = request?.hosts ? `${request.hostname}${key}` : key;
      const body = await (this.cacheManager as ShieldCache).wrap(name, handle, {
        ttl: () => ttl as number,
        storeIf,
        tags:
          typeof tags === "function"
            ? (value) => (value === undefined ? [] : tags(value, context))
            : tags,
        refreshThreshold: 0,
        background: false,
        missing: null,
        guard: null,
        ...options,
      });
      if (results) return from(results);
      if (body === null) return next.handle();
      this.setHeadersWhenHttp(context, body);
      return of(body);
    } catch (cause) {
      if (!http || !OVERLOADS.some((kind) => cause instanceof kind)) throw cause;
      throw new ServiceUnavailableException(undefined, { cause });
    }
  }

  /** Outside HTTP nothing shows who is asking, so the route must say that it is shared. */
  #admits(context: ExecutionContext, shared: boolean): boolean {
    if (context.getType() !== "http") return shared;
    if (!this.isRequestCacheable(context) || this.#metadata(SSE_METADATA, context)) return false;
    return shared || isAnonymous(context.switchToHttp().getRequest());
  }

  #metadata<T>(name: string, context: ExecutionContext): T | undefined {
    return (
      this.reflector.get(name, context.getHandler()) ?? this.reflector.get(name, context.getClass())
    );
  }
}
