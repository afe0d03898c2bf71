package cacheshield.bench;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.lettuce.core.RedisClient;
import io.lettuce.core.codec.ByteArrayCodec;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import org.redisson.Redisson;
import org.redisson.config.Config;
import org.redisson.spring.cache.CacheConfig;
import org.redisson.spring.cache.RedissonSpringCacheManager;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.boot.builder.SpringApplicationBuilder;
import org.springframework.cache.Cache;
import org.springframework.cache.CacheManager;
import org.springframework.cache.annotation.EnableCaching;
import org.springframework.context.annotation.Bean;
import org.springframework.data.redis.cache.RedisCacheConfiguration;
import org.springframework.data.redis.cache.RedisCacheManager;
import org.springframework.data.redis.cache.RedisCacheWriter;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.data.redis.serializer.JacksonJsonRedisSerializer;
import org.springframework.data.redis.serializer.RedisSerializationContext.SerializationPair;

/** Each cache as {@code @Cacheable(sync = true)} calls it. */
@EnableAutoConfiguration
@EnableCaching
class Contenders {
  public record Product(int id, String name, String description, List<String> labels) {}

  interface Contender {
    Product get(String key, Callable<Product> loader);
  }

  static final Product PRODUCT =
      new Product(7, "Lamp", "A lamp for the desk. ".repeat(10), List.of("home", "lights"));
  private static final Duration TTL = Duration.ofHours(1);
  private static final JacksonJsonRedisSerializer<Product> JSON =
      new JacksonJsonRedisSerializer<>(Product.class);

  @Bean
  RedisCacheConfiguration configuration() {
    return RedisCacheConfiguration.defaultCacheConfig()
        .entryTtl(TTL)
        .serializeValuesWith(SerializationPair.fromSerializer(JSON));
  }

  static Map<String, Contender> on(String port) {
    var app =
        new SpringApplicationBuilder(Contenders.class)
            .properties(
                "spring.main.banner-mode=off",
                "logging.level.root=error",
                "spring.cache.type=redis",
                "spring.data.redis.url=redis://127.0.0.1:" + port)
            .run();
    var factory = app.getBean(RedisConnectionFactory.class);
    var defaults = app.getBean(RedisCacheConfiguration.class);
    var config = new Config();
    config.useSingleServer().setAddress("redis://127.0.0.1:" + port);
    var redisson =
        new RedissonSpringCacheManager(
            Redisson.create(config), Map.of("redisson", new CacheConfig(TTL.toMillis(), 0)));
    var bare =
        RedisClient.create("redis://127.0.0.1:" + port).connect(ByteArrayCodec.INSTANCE).sync();
    bare.set("bare::hot".getBytes(UTF_8), JSON.serialize(PRODUCT));

    Map<String, Contender> all = new HashMap<>();
    all.put("bare", (key, loader) -> JSON.deserialize(bare.get(("bare::" + key).getBytes(UTF_8))));
    Map.<String, CacheManager>of(
            "cacheshield",
            app.getBean(CacheManager.class),
            "spring",
            new RedisCacheManager(RedisCacheWriter.nonLockingRedisCacheWriter(factory), defaults),
            "locking",
            new RedisCacheManager(RedisCacheWriter.lockingRedisCacheWriter(factory), defaults),
            "redisson",
            redisson)
        .forEach(
            (name, manager) -> {
              Cache cache = manager.getCache(name);
              all.put(name, cache::get);
            });
    return all;
  }
}
