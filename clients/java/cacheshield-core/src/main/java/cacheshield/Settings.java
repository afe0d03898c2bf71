package cacheshield;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.nio.ByteBuffer;
import java.nio.charset.Charset;
import java.time.Duration;
import java.util.Collection;
import java.util.List;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.Consumer;
import java.util.function.UnaryOperator;
import org.jspecify.annotations.Nullable;

/** What a shield was built with. {@link Shield.Builder} describes each. */
record Settings(
    String prefix,
    Charset keyCharset,
    boolean bridge,
    boolean inbox,
    Duration redisTimeout,
    int breakerFailures,
    Duration breakerCooldown,
    int directLoads,
    int backgroundLoads,
    int pendingInvalidations,
    UnaryOperator<Runnable> taskDecorator,
    @Nullable Consumer<Event> listener,
    AtomicBoolean warnedOfNullTags) {
  static final System.Logger LOG = System.getLogger("cacheshield");

  Key key(String name) {
    return new Key(name, prefixed(Check.text("a key", name, keyCharset)));
  }

  List<Key> keys(Collection<String> names) {
    return Check.given("keys", names).stream().distinct().map(this::key).toList();
  }

  Key filter(String name) {
    return new Key(name, prefixed(Check.text("a filter's name", name)));
  }

  byte[] tag(String name) {
    return prefixed(Check.text("a tag", name));
  }

  private byte[] prefixed(byte[] name) {
    if (prefix.isEmpty()) {
      return name;
    }
    byte[] start = prefix.getBytes(UTF_8);
    return ByteBuffer.allocate(start.length + name.length).put(start).put(name).array();
  }

  void report(Event.Type type, @Nullable Throwable error) {
    tell(listener, new Event(type, null, Duration.ZERO, error));
  }

  void report(Policy<?> policy, Event.Type type, Key key, long since, @Nullable Throwable error) {
    if (listener != null || policy.listener != null) {
      var event = new Event(type, key.name, Duration.ofNanos(System.nanoTime() - since), error);
      tell(listener, event);
      tell(policy.listener, event);
    }
  }

  private static void tell(@Nullable Consumer<Event> listener, Event event) {
    try {
      if (listener != null) {
        listener.accept(event);
      }
    } catch (RuntimeException e) {
      warn("An event listener failed", e);
    }
  }

  static void warn(String message, @Nullable Throwable error) {
    LOG.log(System.Logger.Level.WARNING, message, error);
  }
}
