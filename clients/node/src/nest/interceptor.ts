import { CACHE_TTL_METADATA, CacheInterceptor } from "@nestjs/cache-manager";
import {
  type CallHandler,
  type ExecutionContext,
  Inject,
  Injectable,
  Logger,
  Optional,
  ServiceUnavailableException,
} from "@nestjs/common";
import { SSE_METADATA } from "@nestjs/common/constants.js";
import { from, lastValueFrom, type Observable, of, toArray } from "rxjs";
import { span } from "../cache-manager/options.js";
import { ShieldCache } from "../cache-manager.js";
import {
  LimitFullError,
  messageOf,
  OriginFailedError,
  quoted,
  ShieldTimeoutError,
} from "../errors.js";
import { tagList } from "../policy.js";
import { type Request, Requests, variant } from "./requests.js";
import { PLAIN_ROUTE, ROUTE_OPTIONS, type Route } from "./route.js";
import { Serializers } from "./serializers.js";
import { hasSharedHeaders, isData, isSent, type Response } from "./sharing.js";

type Ttl = number | ((context: ExecutionContext) => number | Promise<number>);

const OVERLOADS = [LimitFullError, OriginFailedError, ShieldTimeoutError];

/** In place of `CacheInterceptor`, with its keys. One request in the fleet runs the handler. */
@Injectable()
export class ShieldInterceptor extends CacheInterceptor {
  // Optional, so that `onModuleInit` can say what is missing.
  @Optional()
  @Inject(Requests)
  private readonly shieldRequests!: Requests;

  @Optional()
  @Inject(Serializers)
  private readonly shieldSerializers!: Serializers;

  onModuleInit(): void {
    if (this.cacheManager instanceof ShieldCache && this.shieldRequests) return;
    throw new TypeError("ShieldInterceptor needs ShieldCacheModule in place of CacheModule");
  }

  override async intercept(
    context: ExecutionContext,
    next: CallHandler,
  ): Promise<Observable<unknown>> {
    const route = this.#metadata<Route>(ROUTE_OPTIONS, context) ?? PLAIN_ROUTE;
    const { shared, vary, options } = route;
    const key = this.#admits(context, shared) && (await this.trackBy(context));
    if (!key) return next.handle();

    const http = context.getType() === "http" ? context.switchToHttp() : undefined;
    const request = http?.getRequest<Request>();
    const response = http?.getResponse<Response>();
    const status = response?.statusCode;
    const given = this.#metadata<Ttl>(CACHE_TTL_METADATA, context);
    if (typeof given !== "function") span("@CacheTTL", given ?? 0);
    let ttl: number | undefined;
    let results: unknown[] | undefined;
    let answerNow: (results: Observable<unknown>) => void;
    let answered = false;
    const handle = async () => {
      ttl = typeof given === "function" ? await given(context) : given;
      this.setHeadersWhenHttp(context, undefined);
      results = await lastValueFrom(next.handle().pipe(toArray()));
      const [body] = results;
      if (results.length !== 1 || !isData(body)) return undefined;
      const copy = await this.shieldSerializers.storable(context, body);
      if (copy === undefined) return undefined;
      if (!request || !response) return copy;
      // The handler, or an inner interceptor, may have found out who is asking.
      if (!shared && !this.shieldRequests.isAnonymous(request)) return undefined;
      if (response.statusCode !== status || response.headersSent || response.sent) return undefined;
      if (!hasSharedHeaders(response, vary)) return undefined;
      if (!response.raw) return copy;
      // Fastify's plugins add the handler's cookies only as the response leaves.
      answered = true;
      answerNow(of(body));
      return (await isSent(response.raw)) && hasSharedHeaders(response, vary) ? copy : undefined;
    };

    const answer = async () => {
      const name = `${request?.hosts ? request.hostname : ""}${key}${request ? variant(request, vary) : ""}`;
      const { storeIf } = options;
      const body = await (this.cacheManager as ShieldCache).wrap(name, handle, {
        ttl: () => ttl as number,
        refreshThreshold: 0,
        background: false,
        missing: null,
        guard: null,
        ...options,
        // These get the handler's own result, and not its copy.
        storeIf: storeIf && (() => storeIf(results?.[0])),
        tags: () => this.#tags(context, results?.[0]),
      });
      if (results) return from(results);
      if (body === null) return next.handle();
      this.setHeadersWhenHttp(context, body);
      return of(body);
    };

    return new Promise((resolve, reject) => {
      answerNow = resolve;
      answer().then(resolve, (cause) => {
        if (answered)
          Logger.warn(`${quoted(String(key))} was not cached: ${messageOf(cause)}`, "Cacheshield");
        const overload = http && OVERLOADS.some((kind) => cause instanceof kind);
        reject(overload ? new ServiceUnavailableException(undefined, { cause }) : cause);
      });
    });
  }

  /** Outside HTTP nothing shows who is asking, so the route must say that it is shared. */
  #admits(context: ExecutionContext, shared: boolean): boolean {
    if (context.getType() !== "http") return shared;
    if (!this.isRequestCacheable(context) || this.#metadata(SSE_METADATA, context)) return false;
    return shared || this.shieldRequests.isAnonymous(context.switchToHttp().getRequest());
  }

  /** The controller's tags and the handler's. */
  #tags(context: ExecutionContext, body: unknown): string[] {
    return [context.getClass(), context.getHandler()].flatMap((target) => {
      const tags = this.reflector.get<Route | undefined>(ROUTE_OPTIONS, target)?.tags;
      return tags ? tagList("the result of tags", tags(body, context)) : [];
    });
  }

  #metadata<T>(name: string, context: ExecutionContext): T | undefined {
    return (
      this.reflector.get(name, context.getHandler()) ?? this.reflector.get(name, context.getClass())
    );
  }
}
