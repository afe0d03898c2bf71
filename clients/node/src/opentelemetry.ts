// Spans and metrics for a shield: `new Shield(client, { observer: new OpenTelemetry() })`.

import {
  type Attributes,
  context,
  type MeterProvider,
  metrics,
  type Span,
  SpanStatusCode,
  type TracerProvider,
  trace,
} from "@opentelemetry/api";
import { messageOf } from "./errors.js";
import type { Activity, Observation, Observer, ShieldEvent } from "./events.js";
import { flag, mustBe, refuseUnknown } from "./policy.js";

export interface OpenTelemetryOptions {
  /** Tells one shield's spans and metrics from another's. */
  name?: string;
  /** Puts keys on spans, and error messages too, since those often quote a key. */
  keys?: boolean;
  tracerProvider?: TracerProvider;
  meterProvider?: MeterProvider;
}

const BUCKETS = [
  0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30,
];
const KEYS_ON_A_SPAN = 32;
const READS = new Set(["hit", "stale", "null"]);

function instrumentsOf(provider: MeterProvider) {
  const meter = provider.getMeter("cacheshield");
  const duration = (what: string) =>
    meter.createHistogram(`cacheshield.${what}.duration`, {
      unit: "s",
      description: `The time that a ${what} took.`,
      advice: { explicitBucketBoundaries: BUCKETS },
    });
  const events = meter.createCounter("cacheshield.events", {
    unit: "{event}",
    description: "Events, by name.",
  });
  return {
    provider,
    events,
    read: duration("read"),
    load: duration("load"),
    wait: duration("wait"),
  };
}

const typeOf = (error: unknown): string => error?.constructor?.name || "_OTHER";

/** An observer. It uses the global providers unless it is given others. */
export class OpenTelemetry implements Observer {
  readonly #keys: boolean;
  readonly #common: Attributes;
  readonly #tracers: Pick<TracerProvider, "getTracer">;
  readonly #meters: MeterProvider | undefined;
  #made: ReturnType<typeof instrumentsOf> | undefined;

  constructor(options: OpenTelemetryOptions = {}) {
    if (typeof options !== "object") throw mustBe("the options", "an object", options);
    const { name, keys = false, tracerProvider = trace, meterProvider, ...rest } = options;
    refuseUnknown(rest);
    if (name !== undefined && typeof name !== "string") throw mustBe("name", "a string", name);
    this.#keys = flag("keys", keys);
    this.#common = name === undefined ? {} : { "cacheshield.name": name };
    this.#tracers = tracerProvider;
    this.#meters = meterProvider;
  }

  /** Instruments that were made before the SDK started would record nothing for ever. */
  get #instruments() {
    const provider = this.#meters ?? metrics.getMeterProvider();
    if (this.#made?.provider !== provider) this.#made = instrumentsOf(provider);
    return this.#made;
  }

  event({ name, error, durationMs }: ShieldEvent): void {
    const { events, read } = this.#instruments;
    const labels: Attributes = { ...this.#common, "cacheshield.event": name };
    if (error !== undefined) labels["error.type"] = typeOf(error);
    events.add(1, labels);
    if (READS.has(name) && durationMs !== undefined) read.record(durationMs / 1000, labels);
  }

  begin({ name, keys, limit, kind }: Activity): Observation {
    const labels = { ...this.#common, ...(kind && { "cacheshield.load.kind": kind }) };
    const tracer = this.#tracers.getTracer("cacheshield");
    const span = tracer.startSpan(`cacheshield.${name}`, { attributes: labels });
    span.setAttribute("cacheshield.key_count", keys.length);
    if (limit !== undefined) span.setAttribute("cacheshield.limit", limit);
    if (this.#keys) span.setAttribute("cacheshield.keys", keys.slice(0, KEYS_ON_A_SPAN));
    const inside = trace.setSpan(context.active(), span);
    const began = performance.now();
    return {
      run: (start) => context.with(inside, start),
      end: (outcome, error) => {
        const seconds = (performance.now() - began) / 1000;
        const result: Attributes = { "cacheshield.outcome": outcome };
        if (outcome === "error") {
          result["error.type"] = typeOf(error);
          this.#record(span, error);
        }
        span.setAttributes(result).end();
        this.#instruments[name].record(seconds, { ...labels, ...result }, inside);
      },
    };
  }

  #record(span: Span, error: unknown): void {
    const message = this.#keys ? messageOf(error) : undefined;
    // A stack begins with the message.
    const stack = error instanceof Error ? (error.stack ?? "").replace(error.message, "") : "";
    span.addEvent("exception", {
      "exception.type": typeOf(error),
      "exception.stacktrace": (stack.match(/^ {4}at .*$/gm) ?? []).join("\n"),
      ...(message !== undefined && { "exception.message": message }),
    });
    span.setStatus({ code: SpanStatusCode.ERROR, message });
  }
}
