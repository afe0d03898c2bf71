package cacheshield.scenarios;

import cacheshield.Cached;
import cacheshield.Event;
import cacheshield.Policy;
import cacheshield.Shield;
import io.lettuce.core.AbstractRedisClient;
import io.lettuce.core.ClientOptions;
import io.lettuce.core.RedisClient;
import io.lettuce.core.RedisURI;
import io.lettuce.core.cluster.ClusterClientOptions;
import io.lettuce.core.cluster.RedisClusterClient;
import io.lettuce.core.protocol.ProtocolVersion;
import io.lettuce.core.resource.ClientResources;
import java.time.Duration;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.Supplier;
import java.util.stream.Stream;

/** A client and its shield. */
final class App {
  /** Whether loading calls go through {@link Shield#async}. */
  private static final boolean ASYNC = System.getenv("CACHESHIELD_JAVA_ASYNC") != null;

  private static final ClientResources RESOURCES = ClientResources.create();

  private final Object id;
  private final Options settings;
  private final AbstractRedisClient client;
  private final Shield shield;
  private final Map<Object, Policy<Object>> policies = new ConcurrentHashMap<>();

  App(Map<String, Object> call) {
    id = call.get("app");
    Map<String, Object> given = Options.map(call.get("settings"));
    settings = new Options(given);
    client = connect(Options.map(call.get("client")));
    var builder = settings.configure(Shield.builder(client)).listener(this::report);
    shield =
        (given.containsKey("around_background") ? builder.taskDecorator(this::carry) : builder)
            .build();
  }

  private static AbstractRedisClient connect(Map<String, Object> spec) {
    int port = (Integer) spec.get("port");
    var uri =
        spec.get("kind").equals("sentinel")
            ? RedisURI.Builder.sentinel("127.0.0.1", port, "cache")
            : RedisURI.Builder.redis("127.0.0.1", port);
    uri.withAuthentication((String) spec.get("username"), (String) spec.get("password"));
    if (spec.get("socket_timeout") instanceof Number seconds) {
      uri.withTimeout(Duration.ofMillis((long) (seconds.doubleValue() * 1000)));
    }
    if (spec.get("select") instanceof Integer database) {
      uri.withDatabase(database);
    }
    ProtocolVersion protocol =
        spec.getOrDefault("protocol", 3).equals(2) ? ProtocolVersion.RESP2 : ProtocolVersion.RESP3;
    if (spec.get("kind").equals("cluster")) {
      var cluster = RedisClusterClient.create(RESOURCES, uri.build());
      cluster.setOptions(ClusterClientOptions.builder().protocolVersion(protocol).build());
      return cluster;
    }
    var single = RedisClient.create(RESOURCES, uri.build());
    single.setOptions(ClientOptions.builder().protocolVersion(protocol).build());
    return single;
  }

  private void report(Event event) {
    if (event.type() != Event.Type.LOADED) {
      Worker.say(
          "event",
          event.type().name().toLowerCase(Locale.ROOT),
          "app",
          id,
          "key",
          event.key(),
          "failed",
          event.error() != null);
    }
  }

  private Runnable carry(Runnable task) {
    String callers = Script.TENANT.get();
    return () -> {
      Script.TENANT.set(callers + " carried");
      try {
        task.run();
      } finally {
        Worker.say("event", "unwrapped", "app", id, "key", null, "failed", false);
      }
    };
  }

  /** Connects, where a server allows it, so that a scenario begins as the other drivers' do. */
  void warmUp() {
    if (client instanceof RedisClusterClient cluster) {
      // Or else a scenario's short timeout would have to cover the client's discovery of the nodes.
      cluster.connect().close();
    }
    try {
      shield.verify();
    } catch (cacheshield.ModuleMissingException expected) {
      // The scenario's own calls will report it.
    }
  }

  Object obey(Map<String, Object> call) throws Exception {
    Script.TENANT.set((String) call.get("tenant"));
    var own = new Options(Options.map(call.get("options")));
    Options options = settings.with(Options.map(call.get("options")));
    Object key = call.get("key");
    // As an application does, it keeps its policies.
    Supplier<Policy<Object>> policy =
        () -> policies.computeIfAbsent(Options.map(call.get("options")), given -> options.policy());
    switch ((String) call.get("op")) {
      case "get_or_load" -> {
        return ASYNC
            ? await(
                shield
                    .async()
                    .getOrLoad((String) key, policy.get(), () -> Script.begin(call, null)))
            : shield.getOrLoad((String) key, policy.get(), () -> Script.run(call, null));
      }
      case "get_many" -> {
        return ASYNC
            ? await(
                shield
                    .async()
                    .getAll(
                        Options.strings(key),
                        policy.get(),
                        keys -> Script.begin(call, keys).thenApply(App::batch)))
            : shield.getAll(
                Options.strings(key), policy.get(), keys -> batch(Script.run(call, keys)));
      }
      case "refresh" -> {
        return ASYNC
            ? await(
                shield.async().refresh((String) key, policy.get(), () -> Script.begin(call, null)))
            : shield.refresh((String) key, policy.get(), () -> Script.run(call, null));
      }
      case "trial" -> {
        return Trials.run((String) key, shield, client);
      }
      case "verify" -> shield.verify();
      case "crowd" -> {
        return crowd(call, policy.get());
      }
      case "get" -> {
        return shield
            .getIfPresent((String) key, policy.get())
            .orElse(new Cached<>("a miss"))
            .value();
      }
      case "invalidate" -> {
        return shield.invalidate((String) key, own.invalidation());
      }
      case "invalidate_many" -> {
        return shield.invalidateAll(Options.strings(key), own.invalidation());
      }
      case "rebuild_filter" -> {
        return shield.rebuildFilter(own.filter((String) key), () -> scan(call));
      }
      case "set" -> shield.put((String) key, call.get("value"), policy.get());
      case "invalidate_tags" -> shield.invalidateTags(Options.strings(key), own.invalidation());
      case "add_to_filter" -> shield.addToFilter((String) key, (List<?>) call.get("items"));
      case "keep_filter" -> shield.keepFilter(own.filter((String) key), () -> scan(call));
      case "walk_pages" -> walkPages(policy.get());
      case "close" -> close();
      default -> throw new UnsupportedOperationException(call.get("op").toString());
    }
    return null;
  }

  private static Map<String, Object> batch(Object result) {
    return result == null ? null : Options.map(result);
  }

  private static Stream<?> scan(Map<String, Object> call) throws Exception {
    return ((List<?>) Script.run(call, null)).stream();
  }

  private static <T> T await(CompletableFuture<T> future) throws Exception {
    try {
      return Script.await(future);
    } finally {
      future.cancel(true);
    }
  }

  private List<Object> crowd(Map<String, Object> call, Policy<Object> policy) {
    var calls =
        Options.strings(call.get("key")).stream()
            .map(
                key ->
                    shield
                        .async()
                        .getOrLoad(key, policy, () -> Script.begin(call, null))
                        .exceptionally(Worker::nameOf))
            .toList();
    return calls.stream().map(CompletableFuture::join).toList();
  }

  private void walkPages(Policy<Object> policy) {
    for (var page = new AtomicInteger(1); page.get() <= 3; page.incrementAndGet()) {
      shield.getOrLoad("page:" + page, policy, page::get);
    }
  }

  private void close() {
    Script.RUNNING.values().stream()
        .filter(script -> script.app.equals(id))
        .forEach(script -> script.finish(Map.of("fail", true)));
    shield.close();
    client.shutdown();
  }
}
