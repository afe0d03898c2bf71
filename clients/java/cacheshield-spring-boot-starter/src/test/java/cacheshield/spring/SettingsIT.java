package cacheshield.spring;

import static cacheshield.Event.Type.LOAD;
import static java.util.concurrent.CompletableFuture.completedFuture;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import cacheshield.ModuleMissingException;
import io.micrometer.core.instrument.MeterRegistry;
import java.time.Duration;
import java.util.List;
import java.util.NoSuchElementException;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.springframework.beans.factory.annotation.Qualifier;
import org.springframework.boot.cache.autoconfigure.RedisCacheManagerBuilderCustomizer;
import org.springframework.cache.Cache;
import org.springframework.cache.CacheManager;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Primary;
import org.springframework.data.redis.cache.RedisCacheConfiguration;
import org.springframework.data.redis.cache.RedisCacheManager;
import org.springframework.data.redis.cache.RedisCacheWriter;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;
import org.springframework.data.redis.core.StringRedisTemplate;
import org.springframework.data.redis.serializer.RedisSerializationContext.SerializationPair;
import org.springframework.data.redis.serializer.RedisSerializer;

class SettingsIT extends Apps {
  private static final RedisCacheConfiguration TEXT =
      RedisCacheConfiguration.defaultCacheConfig()
          .serializeValuesWith(SerializationPair.fromSerializer(RedisSerializer.string()));

  static class ConfigurationBean {
    @Bean
    RedisCacheConfiguration configuration() {
      return TEXT.computePrefixWith(cache -> "bean/");
    }
  }

  static class Customizer {
    @Bean
    RedisCacheManagerBuilderCustomizer customizer() {
      return builder ->
          builder.withCacheConfiguration("items", TEXT.computePrefixWith(cache -> "customizer/"));
    }
  }

  static class OwnManager {
    @Bean
    @Primary
    LettuceConnectionFactory withoutTheModule() {
      return new LettuceConnectionFactory("127.0.0.1", Integer.parseInt(port("bare")));
    }

    @Bean
    LettuceConnectionFactory forCaches() {
      return new LettuceConnectionFactory("127.0.0.1", Integer.parseInt(port("standalone")));
    }

    @Bean
    StringRedisTemplate template(@Qualifier("forCaches") RedisConnectionFactory factory) {
      return new StringRedisTemplate(factory);
    }

    @Bean
    RedisCacheManager manager(@Qualifier("forCaches") RedisConnectionFactory factory) {
      return RedisCacheManager.builder(factory)
          .cacheDefaults(TEXT.computePrefixWith(cache -> "own/"))
          .build();
    }
  }

  static class Tenants {
    volatile String tenant = "a";

    @Bean
    CacheManager manager(RedisConnectionFactory factory) {
      return new RedisCacheManager(RedisCacheWriter.nonLockingRedisCacheWriter(factory), TEXT) {
        @Override
        public Cache getCache(String name) {
          return super.getCache(tenant + "/" + name);
        }
      };
    }
  }

  static class Idle {
    @Bean
    RedisCacheManagerBuilderCustomizer customizer() {
      return builder ->
          builder.cacheDefaults(
              builder
                  .cacheDefaults()
                  .enableTimeToIdle()
                  .entryTtl((key, value) -> Duration.ofHours(((String) value).length())));
    }
  }

  @ParameterizedTest
  @CsvSource({
    "cacheshield.spring.SettingsIT$ConfigurationBean, bean/",
    "cacheshield.spring.SettingsIT$Customizer, customizer/",
    "cacheshield.spring.SettingsIT$OwnManager, own/"
  })
  void theApplicationsPrefixAndSerializerAreUsed(Class<?> configuration, String start) {
    var app = start(configuration);
    var redis = app.getBean(StringRedisTemplate.class);
    redis.opsForValue().set(start + "old", "text");
    assertThat(app.getBean(Shop.class).sync("old", NEVER)).isEqualTo("text");
    app.getBean(Shop.class).sync("new", () -> "loaded");
    assertThat(events(app, LOAD)).isOne();
    assertThat(redis.getExpire(start + "new")).isEqualTo(-1);
  }

  @Test
  void aManagerMayPickTheCacheOnEachCall() {
    var app = start(Tenants.class);
    Shop shop = app.getBean(Shop.class);
    shop.sync(prefix, () -> "a's");
    assertThat(events(app, LOAD)).isOne();
    app.getBean(Tenants.class).tenant = "b";
    assertThat(shop.sync(prefix, () -> "b's")).isEqualTo("b's");
  }

  @Test
  void aReadRestartsTheTimeToIdle() {
    var app = start(Idle.class);
    shop().put(1, "three");
    app.getBean(Shop.class).sync(1, NEVER);
    eventually(() -> life(app, 1) > Duration.ofHours(4).toMillis());
  }

  @Test
  void aStaleValueIsServedDuringItsReloadAndAfterAFailure() {
    var app = start("cacheshield.defaults.stale=1h", "cacheshield.caches.items.ttl=1ms");
    Shop shop = app.getBean(Shop.class);
    shop.sync(1, () -> "old");
    eventually(() -> app.getBean(CacheManager.class).getCache("items").get(1) == null);
    var gate = new Gate();
    var reload = gate.hold(shop, 1);
    assertThat(shop.sync(1, NEVER)).isEqualTo("old");
    gate.outcome.complete(
        () -> {
          throw new IllegalStateException();
        });
    assertThat(reload.join()).isEqualTo("old");
    assertThat(shop.sync(1, () -> "new")).isEqualTo("new");
  }

  @Test
  void aLimitQueuesLoadsAndMicrometerCountsThem() {
    var app = start("cacheshield.caches.items.limit=1");
    Shop shop = app.getBean(Shop.class);
    var meters = app.getBean(MeterRegistry.class);
    var gate = new Gate();
    var first = gate.hold(shop, 1);
    var second = inThread(() -> shop.sync(2, gate.outcome::isDone));
    eventually(
        () ->
            meters
                    .get("cacheshield.events")
                    .tags("cache", "items", "type", "wait")
                    .functionCounter()
                    .count()
                == 1);
    gate.outcome.complete(() -> "a");
    assertThat(List.of(first.join(), second.join(), shop.sync(1, NEVER)))
        .containsExactly("a", true, "a");
    assertThat(meters.get("cacheshield.loads").tag("result", "success").functionTimer().count())
        .isEqualTo(2);
    assertThat(meters.get("cache.gets").tag("result", "hit").functionCounter().count())
        .isEqualTo(1);
    assertThat(meters.get("cache.gets").tag("result", "miss").functionCounter().count())
        .isEqualTo(2);
  }

  @Test
  void tagsComeFromTheKeyAndTheResult() {
    var app =
        start(
            "cacheshield.caches.items.tags=item:{key}, category:{result.category}, part:{result.parts}");
    Shop shop = app.getBean(Shop.class);
    var lamp = new Shop.Item("lights", List.of(7, 8));
    for (String tag : List.of("item:1", "category:lights", "part:8")) {
      shop.put(1, lamp);
      app.getBean(CacheTags.class).invalidate("part:9");
      assertThat(shop.sync(1, NEVER)).isEqualTo(lamp);
      app.getBean(CacheTags.class).invalidate(tag);
      assertThat(shop.sync(1, () -> null)).isNull();
    }
    app.getBean(CacheTags.class).invalidate("item:1");
    assertThat(shop.sync(1, () -> lamp)).isEqualTo(lamp);
  }

  @Test
  void theDefaultsAddTagsAndLengthenNoTtl() {
    var app =
        start(
            "cacheshield.defaults.ttl=1d",
            "cacheshield.defaults.tags=" + prefix,
            "cacheshield.caches.items.tags=category:{result.category}");
    Shop shop = app.getBean(Shop.class);
    shop.put(1, new Shop.Item("lights", List.of()));
    assertThat(life(app, 1)).isBetween(1L, 3_600_000L);
    var tags = app.getBean(CacheTags.class);
    // A Netty thread sends it without waiting.
    var client = app.getBean(LettuceConnectionFactory.class).getRequiredNativeClient();
    client.getResources().eventExecutorGroup().execute(() -> tags.invalidate(prefix));
    eventually(() -> app.getBean(CacheManager.class).getCache("items").get(1) == null);
    assertThatThrownBy(() -> shop.sync(2, () -> "no item"))
        .hasMessageContaining("'category:{result.category}'");
  }

  @ParameterizedTest
  @CsvSource({
    "caches.items.ttl, soon",
    "caches.items.tll, 1m",
    "caches.items.limit, 0",
    "defaults.stale, -1s",
    "caches.items.tags, item:{id}",
    "redis-timeout, 0s"
  })
  void aBadPropertyStopsTheStart(String name, String value) {
    assertThatThrownBy(() -> start("cacheshield." + name + "=" + value))
        .hasStackTraceContaining("cacheshield." + name);
  }

  @Test
  void aMissingModuleOrAWrongPasswordStopsTheStart() {
    assertThatThrownBy(() -> start("spring.data.redis.port=" + port("bare")))
        .hasStackTraceContaining(ModuleMissingException.class.getName());
    assertThatThrownBy(
            () -> start("spring.data.redis.username=app", "spring.data.redis.password=wrong"))
        .hasStackTraceContaining("WRONGPASS");
  }

  @Test
  void methodsRunWhileRedisIsDown() {
    Shop shop =
        shop("spring.data.redis.port=" + port("stopped"), "cacheshield.redis-timeout=200ms");
    assertThat(shop.sync(1, () -> "a")).isEqualTo("a");
    assertThat(shop.plain(1, () -> "b")).isEqualTo("b");
    assertThat(shop.later(1, () -> completedFuture("c")).join()).isEqualTo("c");
    assertThatThrownBy(
            () ->
                shop.sync(
                    1,
                    () -> {
                      throw new NoSuchElementException();
                    }))
        .isInstanceOf(NoSuchElementException.class);
  }
}
