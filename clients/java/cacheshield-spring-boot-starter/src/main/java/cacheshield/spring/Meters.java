package cacheshield.spring;

import io.micrometer.core.instrument.FunctionCounter;
import io.micrometer.core.instrument.FunctionTimer;
import io.micrometer.core.instrument.MeterRegistry;
import io.micrometer.core.instrument.binder.MeterBinder;
import java.util.Locale;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.LongAdder;

/** Shows each cache's figures to Micrometer. */
record Meters(Figures figures) implements MeterBinder {
  @Override
  public void bindTo(MeterRegistry registry) {
    figures.watch(
        cache -> {
          cache.events.forEach(
              (type, count) ->
                  FunctionCounter.builder("cacheshield.events", count, LongAdder::sum)
                      .description("What happened to the cache's reads")
                      .tags("cache", cache.name, "type", type.name().toLowerCase(Locale.ROOT))
                      .register(registry));
          timer(registry, cache.name, "success", cache.successes);
          timer(registry, cache.name, "failure", cache.failures);
        });
  }

  private static void timer(
      MeterRegistry registry, String cache, String result, Figures.Timing timing) {
    FunctionTimer.builder(
            "cacheshield.loads",
            timing,
            t -> t.count().sum(),
            t -> t.nanos().doubleValue(),
            TimeUnit.NANOSECONDS)
        .description("Runs of the cached methods")
        .tags("cache", cache, "result", result)
        .register(registry);
  }
}
