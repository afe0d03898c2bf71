package cacheshield.spring;

import cacheshield.Event;
import java.util.ArrayList;
import java.util.EnumMap;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.atomic.LongAdder;
import java.util.function.Consumer;
import org.springframework.data.redis.cache.CacheStatisticsCollector;

/** The counts of each cache, which are kept whether or not Micrometer is there to read them. */
final class Figures {
  private final Map<String, OfCache> caches = new HashMap<>();
  private final List<Consumer<OfCache>> watchers = new ArrayList<>();

  /** A number of calls, and their total time. */
  record Timing(LongAdder count, LongAdder nanos) {
    Timing() {
      this(new LongAdder(), new LongAdder());
    }

    void addSince(long start) {
      count.increment();
      nanos.add(System.nanoTime() - start);
    }
  }

  static final class OfCache {
    final String name;
    final CacheStatisticsCollector springs = CacheStatisticsCollector.create();
    final Map<Event.Type, LongAdder> events = new EnumMap<>(Event.Type.class);
    final Timing successes = new Timing();
    final Timing failures = new Timing();

    private OfCache(String name) {
      this.name = name;
      for (var type :
          List.of(
              Event.Type.HIT,
              Event.Type.STALE,
              Event.Type.WAIT,
              Event.Type.LOAD,
              Event.Type.DIRECT_LOAD,
              Event.Type.FILL_REFUSED,
              Event.Type.UNREADABLE)) {
        events.put(type, new LongAdder());
      }
    }

    void hear(Event event) {
      LongAdder count = events.get(event.type());
      if (count != null) {
        count.increment();
      }
    }

    void read(boolean hit) {
      springs.incGets(name);
      if (hit) {
        springs.incHits(name);
      } else {
        springs.incMisses(name);
      }
    }
  }

  synchronized OfCache of(String name) {
    OfCache cache = caches.get(name);
    if (cache == null) {
      cache = new OfCache(name);
      caches.put(name, cache);
      for (var watcher : watchers) {
        watcher.accept(cache);
      }
    }
    return cache;
  }

  /** Tells the watcher of every cache, now and as more are made. */
  synchronized void watch(Consumer<OfCache> watcher) {
    watchers.add(watcher);
    caches.values().forEach(watcher);
  }
}
