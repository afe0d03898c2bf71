package cacheshield.spring;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.awaitility.Awaitility.await;

import cacheshield.Event;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Objects;
import java.util.UUID;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.function.Supplier;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Timeout;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.boot.builder.SpringApplicationBuilder;
import org.springframework.cache.annotation.EnableCaching;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.data.redis.connection.RedisConnectionFactory;

/** Starts applications on the servers whose ports clients/tests/test_spring.py passes in. */
@Timeout(60)
abstract class Apps {
  static final Supplier<Object> NEVER =
      () -> {
        throw new AssertionError("the method ran");
      };

  final String prefix = UUID.randomUUID() + ":";
  private final List<ConfigurableApplicationContext> started = new ArrayList<>();

  @EnableAutoConfiguration
  @EnableCaching
  static class Application {}

  static String port(String kind) {
    return Objects.requireNonNull(
        System.getProperty("port." + kind), "run these through test_spring.py");
  }

  ConfigurableApplicationContext start(String... properties) {
    return start(Shop.class, properties);
  }

  ConfigurableApplicationContext start(Class<?> more, String... properties) {
    var app =
        new SpringApplicationBuilder(Application.class, Shop.class)
            .sources(more)
            .properties(
                "spring.main.banner-mode=off",
                "logging.level.root=off",
                "spring.data.redis.host=127.0.0.1",
                "spring.data.redis.port=" + port("standalone"),
                "spring.cache.redis.key-prefix=" + prefix,
                "spring.cache.redis.time-to-live=1h",
                "cacheshield.redis-timeout=20s")
            .registerShutdownHook(false)
            .properties(properties)
            .run();
    started.add(app);
    return app;
  }

  Shop shop(String... properties) {
    return start(properties).getBean(Shop.class);
  }

  /** The milliseconds until Redis drops an item, or -2 if it has none. */
  long life(ConfigurableApplicationContext app, Object id) {
    try (var connection = app.getBean(RedisConnectionFactory.class).getConnection()) {
      return connection.keyCommands().pTtl((prefix + "items::" + id).getBytes(UTF_8));
    }
  }

  static long events(ConfigurableApplicationContext app, Event.Type type) {
    return app.getBean(Figures.class).of("items").events.get(type).sum();
  }

  static <T> CompletableFuture<T> inThread(Supplier<T> call) {
    return CompletableFuture.supplyAsync(call, task -> new Thread(task).start());
  }

  static void eventually(Callable<Boolean> condition) {
    await().pollInterval(Duration.ofMillis(5)).atMost(Duration.ofSeconds(30)).until(condition);
  }

  /** A method's body that runs until the test ends it. */
  static final class Gate implements Supplier<Object> {
    final CompletableFuture<Void> entered = new CompletableFuture<>();
    final CompletableFuture<Supplier<?>> outcome = new CompletableFuture<>();

    @Override
    public Object get() {
      entered.complete(null);
      return outcome.join().get();
    }

    /** Returns once a call for the id is inside this body. */
    CompletableFuture<Object> hold(Shop shop, Object id) {
      var call = inThread(() -> shop.sync(id, this));
      CompletableFuture.anyOf(entered, call).join();
      return call;
    }
  }

  @AfterEach
  void stopApps() {
    started.forEach(ConfigurableApplicationContext::close);
  }
}
