package cacheshield.spring;

import java.io.Serializable;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.function.Supplier;
import org.springframework.cache.annotation.CacheConfig;
import org.springframework.cache.annotation.CacheEvict;
import org.springframework.cache.annotation.CachePut;
import org.springframework.cache.annotation.Cacheable;

/** Cached methods whose bodies the tests supply. */
@CacheConfig("items")
public class Shop {
  public record Item(String category, List<Integer> parts) implements Serializable {}

  @Cacheable(key = "#id", sync = true)
  public Object sync(Object id, Supplier<?> body) {
    return body.get();
  }

  @Cacheable(key = "#id")
  public Object plain(Object id, Supplier<?> body) {
    return body.get();
  }

  @Cacheable(key = "#id", sync = true)
  public Optional<String> optional(Object id, Supplier<String> body) {
    return Optional.ofNullable(body.get());
  }

  @Cacheable(key = "#id", sync = true)
  public CompletableFuture<Object> later(Object id, Supplier<CompletableFuture<Object>> body) {
    return body.get();
  }

  @Cacheable(key = "#id")
  public CompletableFuture<Object> plainLater(Object id, Supplier<CompletableFuture<Object>> body) {
    return body.get();
  }

  @CachePut(key = "#id")
  public Object put(Object id, Object value) {
    return value;
  }

  @CacheEvict(key = "#id")
  public void evict(Object id) {}

  @CacheEvict(allEntries = true)
  public void clear() {}
}
