package cacheshield.scenarios;

import cacheshield.Cached;
import cacheshield.Codec;
import cacheshield.Filter;
import cacheshield.Invalidation;
import cacheshield.Policy;
import cacheshield.Shield;
import io.lettuce.core.AbstractRedisClient;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.function.Supplier;
import java.util.stream.Collectors;

/** Does what no shared scenario can ask for. It reports what it sees to test_java.py. */
final class Trials {
  private static final Policy<String> TEXT =
      Policy.json(String.class).ttl(Duration.ofMinutes(1)).backoff(Duration.ZERO).build();

  private Trials() {}

  static Object run(String name, Shield shield, AbstractRedisClient client) throws Exception {
    return switch (name) {
      case "error" ->
          outcome(
              () ->
                  shield.getOrLoad(
                      "k",
                      TEXT,
                      () -> {
                        throw new StackOverflowError("deep");
                      }));
      case "async error" ->
          outcome(
              () ->
                  shield
                      .async()
                      .getOrLoad(
                          "k",
                          TEXT,
                          () -> {
                            throw new StackOverflowError("deep");
                          })
                      .join());
      case "interrupt" ->
          outcome(
                  () ->
                      shield.getOrLoad(
                          "k",
                          TEXT,
                          () -> {
                            Thread.currentThread().interrupt();
                            throw new IllegalStateException("gave up");
                          }))
              + " "
              + Thread.interrupted();
      case "bad tags" -> {
        Policy<String> tagged =
            TEXT.toBuilder().tags((key, value) -> Collections.nCopies(1025, "t")).build();
        yield outcome(() -> shield.getOrLoad("k", tagged, () -> "")).contains("1024 tags");
      }
      case "class loader" -> classLoader(client);
      case "async deadline" -> asyncDeadline(shield);
      case "plain calls" ->
          List.of(
              shield.touch("k", Duration.ofHours(1)),
              shield.putIfAbsent("k", "first", TEXT),
              shield.putIfAbsent("k", "second", TEXT),
              shield.touch("k", Duration.ofHours(1)),
              shield.getIfPresent("k", TEXT).map(Cached::value).orElseThrow());
      case "binary key" -> binaryKey(client);
      case "bad input" -> badInput(shield, client);
      default -> throw new UnsupportedOperationException(name);
    };
  }

  private static String outcome(Supplier<?> call) {
    try {
      return "returned " + call.get();
    } catch (RuntimeException | Error e) {
      return String.valueOf(e instanceof CompletionException ? e.getCause() : e);
    }
  }

  private static List<Object> asyncDeadline(Shield shield) {
    var hung = new CompletableFuture<String>();
    Policy<String> hurried =
        TEXT.toBuilder().timeout(Duration.ofSeconds(2)).lease(Duration.ofMinutes(5)).build();
    return List.of(
        outcome(() -> shield.async().getOrLoad("k", hurried, () -> hung).join()),
        hung.isCancelled());
  }

  private static String classLoader(AbstractRedisClient client) {
    Thread thread = Thread.currentThread();
    ClassLoader usual = thread.getContextClassLoader();
    thread.setContextClassLoader(new ClassLoader("application", usual) {});
    try (Shield shield = Shield.builder(client).redisTimeout(Duration.ofSeconds(20)).build()) {
      Supplier<CompletableFuture<String>> name =
          () ->
              CompletableFuture.completedFuture(
                  Thread.currentThread().getContextClassLoader().getName());
      return shield.async().getOrLoad("k", TEXT, name).join();
    } finally {
      thread.setContextClassLoader(usual);
    }
  }

  private static int binaryKey(AbstractRedisClient client) {
    try (Shield shield =
        Shield.builder(client)
            .keyCharset(StandardCharsets.ISO_8859_1)
            .redisTimeout(Duration.ofSeconds(20))
            .build()) {
      Policy<byte[]> raw = Policy.builder(Codec.bytes()).ttl(Policy.FOREVER).build();
      return shield.getOrLoad("\0\u00ff", raw, () -> new byte[] {'o', 'k'}).length;
    }
  }

  /** Each outcome, by a word that it should contain. */
  private static Map<String, String> badInput(Shield shield, AbstractRedisClient client) {
    Map<String, Supplier<?>> calls = new HashMap<>();
    calls.put("ttl must", () -> TEXT.toBuilder().ttl(Duration.ZERO));
    calls.put("no ttl", () -> shield.getOrLoad("k", Policy.json(String.class).build(), () -> ""));
    calls.put("stale", () -> TEXT.toBuilder().stale(Duration.ofSeconds(-1)));
    calls.put("lease", () -> TEXT.toBuilder().lease(Duration.ofMinutes(11)));
    calls.put("timeout", () -> TEXT.toBuilder().timeout(Policy.FOREVER));
    calls.put("beta", () -> TEXT.toBuilder().beta(Double.NaN));
    calls.put("limit", () -> TEXT.toBuilder().limit("db", 0));
    calls.put("1024", () -> TEXT.toBuilder().tags(Collections.nCopies(1025, "t")));
    calls.put("surrogate", () -> shield.getOrLoad("\ud800", TEXT, () -> ""));
    calls.put("a key", () -> shield.invalidate(null));
    calls.put("hold", () -> Invalidation.NOW.withHold(Duration.ofSeconds(-1)));
    calls.put("capacity", () -> Filter.of("ids", 0));
    calls.put("directLoads", () -> Shield.builder(client).directLoads(0));
    return calls.entrySet().stream()
        .collect(Collectors.toMap(Map.Entry::getKey, call -> outcome(call.getValue())));
  }
}
