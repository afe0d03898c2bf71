package cacheshield.spring;

import static cacheshield.Event.Type.WAIT;
import static java.util.concurrent.CompletableFuture.completedFuture;
import static java.util.concurrent.CompletableFuture.failedFuture;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import cacheshield.OriginFailedException;
import java.util.List;
import java.util.NoSuchElementException;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import org.springframework.cache.CacheManager;

class AnnotationsIT extends Apps {
  private static Object absent() {
    throw new NoSuchElementException();
  }

  private static String[] on(String kind) {
    String address = "127.0.0.1:" + port(kind);
    return switch (kind) {
      case "cluster" -> new String[] {"spring.data.redis.cluster.nodes=" + address};
      case "sentinel" ->
          new String[] {
            "spring.data.redis.sentinel.master=cache", "spring.data.redis.sentinel.nodes=" + address
          };
      default -> new String[] {"spring.data.redis.database=3"};
    };
  }

  @ParameterizedTest
  @ValueSource(strings = {"standalone", "sentinel", "cluster"})
  void aFleetLoadsOnceAndAClearVoidsALoad(String kind) {
    var other = start(on(kind));
    Shop first = shop(on(kind));
    Shop second = other.getBean(Shop.class);
    var gate = new Gate();
    var loading = gate.hold(first, 1);
    var waiting =
        IntStream.range(0, 20)
            .mapToObj(
                n ->
                    n % 2 == 0
                        ? inThread(() -> second.sync(1, NEVER))
                        : second.later(1, () -> completedFuture(NEVER.get())))
            .toList();
    eventually(() -> events(other, WAIT) == 20);
    gate.outcome.complete(() -> "lamp");
    assertThat(loading.join()).isEqualTo("lamp");
    assertThat(waiting).allSatisfy(call -> assertThat(call.join()).isEqualTo("lamp"));
    assertThat(life(other, 1)).isBetween(3_000_000L, 3_600_000L);

    var overtaken = new Gate();
    var old = overtaken.hold(first, 2);
    var waiter = inThread(() -> second.sync(2, () -> "new"));
    eventually(() -> events(other, WAIT) == 21);
    second.clear();
    assertThat(waiter.join()).isEqualTo("new");
    overtaken.outcome.complete(() -> "old");
    assertThat(old.join()).isEqualTo("old");
    assertThat(first.sync(2, NEVER)).isEqualTo("new");
    assertThat(first.sync(1, () -> "desk")).isEqualTo("desk");
  }

  @Test
  void putsEvictionsAndNulls() {
    var app = start();
    Shop shop = app.getBean(Shop.class);
    assertThat(shop.plain("ü€", () -> "a")).isEqualTo("a");
    assertThat(life(app, "ü€")).isPositive();
    assertThat(shop.sync("ü€", NEVER)).isEqualTo("a");
    shop.put("ü€", "b");
    assertThat(shop.plain("ü€", NEVER)).isEqualTo("b");
    shop.evict("ü€");
    assertThat(shop.sync("ü€", () -> null)).isNull();
    assertThat(shop.plain("ü€", NEVER)).isNull();
    assertThat(shop.optional("ü€", () -> "unused")).isEmpty();
    assertThat(shop.optional(2, () -> "c")).contains("c");
    assertThat(shop.optional(2, () -> "unused")).contains("c");
    assertThat(shop.later(3, () -> completedFuture(null)).join()).isNull();
    assertThat(shop.plainLater(3, () -> completedFuture("unused")).join()).isNull();
    assertThat(shop.plainLater(4, () -> completedFuture("d")).join()).isEqualTo("d");
    eventually(() -> life(app, 4) > 0);

    var cache = app.getBean(CacheManager.class).getCache("items");
    assertThat(cache.putIfAbsent(2, "unused").get()).isEqualTo("c");
    assertThat(cache.evictIfPresent(2)).isTrue();
    assertThat(cache.putIfAbsent(2, "e")).isNull();
    assertThat(cache.get(2, String.class)).isEqualTo("e");

    var gate = new Gate();
    var slow = gate.hold(shop, 5);
    assertThat(shop.plain(5, () -> "newer")).isEqualTo("newer");
    gate.outcome.complete(() -> "older");
    slow.join();
    assertThat(shop.sync(5, NEVER)).isEqualTo("newer");

    app.stop();
    app.start();
    assertThat(shop.sync(5, NEVER)).isEqualTo("newer");
  }

  @Test
  void twoLayersMayCacheTheSameKey() {
    Shop shop = shop();
    assertThat(shop.sync(1, () -> shop.sync(1, () -> "a"))).isEqualTo("a");
    assertThat(shop.later(2, () -> shop.later(2, () -> completedFuture("b"))).join())
        .isEqualTo("b");
    assertThat(List.of(shop.sync(1, NEVER), shop.sync(2, NEVER))).containsExactly("a", "b");
  }

  @Test
  void aNullThatIsNotAllowedIsRefused() {
    Shop shop = shop("spring.cache.redis.cache-null-values=false");
    assertThatThrownBy(() -> shop.sync(1, () -> null)).isInstanceOf(IllegalArgumentException.class);
    assertThatThrownBy(() -> shop.put(1, null)).isInstanceOf(IllegalArgumentException.class);
    assertThat(shop.sync(1, () -> "a")).isEqualTo("a");
  }

  @ParameterizedTest
  @ValueSource(strings = {"limit=5", "stale=1m"})
  void eachCallerGetsItsOwnException(String setting) {
    var app = start("cacheshield.caches.items." + setting);
    Shop shop = app.getBean(Shop.class);
    var gate = new Gate();
    var first = gate.hold(shop, 1);
    var calls =
        List.of(
            first,
            inThread(() -> shop.sync(1, AnnotationsIT::absent)),
            inThread(() -> shop.sync(1, AnnotationsIT::absent)),
            shop.later(1, () -> failedFuture(new NoSuchElementException())));
    eventually(() -> events(app, WAIT) >= 3);
    gate.outcome.complete(AnnotationsIT::absent);
    assertThat(calls)
        .allSatisfy(
            call ->
                assertThatThrownBy(call::join).cause().isInstanceOf(NoSuchElementException.class));
    assertThat(shop.sync(1, () -> "found")).isEqualTo("found");
    assertThat(shop.sync(1, NEVER)).isEqualTo("found");
  }

  @Test
  void aBackoffFailsCallersAtOnce() {
    Shop shop = shop("cacheshield.defaults.backoff=1m");
    assertThatThrownBy(() -> shop.sync(1, AnnotationsIT::absent))
        .isInstanceOf(NoSuchElementException.class);
    assertThatThrownBy(() -> shop.sync(1, NEVER)).isInstanceOf(OriginFailedException.class);
  }

  @Test
  void theRolloutAndTheWayBack() {
    Shop old = shop("cacheshield.enabled=false");
    Shop bridge = shop("cacheshield.bridge=true");
    Shop full = shop();
    old.sync(1, () -> "old");
    old.sync(2, () -> null);
    for (Shop newer : List.of(bridge, full)) {
      assertThat(newer.sync(1, NEVER)).isEqualTo("old");
      assertThat(newer.sync(2, NEVER)).isNull();
    }
    bridge.sync(3, () -> "bridge");
    bridge.sync(4, () -> null);
    bridge.evict(1);
    assertThat(old.sync(3, NEVER)).isEqualTo("bridge");
    assertThat(old.sync(4, NEVER)).isNull();
    assertThat(old.sync(1, () -> "again")).isEqualTo("again");
    full.sync(5, () -> "full");
    assertThat(bridge.sync(5, NEVER)).isEqualTo("full");
    bridge.clear();
    assertThat(old.sync(5, () -> "back")).isEqualTo("back");
  }
}
