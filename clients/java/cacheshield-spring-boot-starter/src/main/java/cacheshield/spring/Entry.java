package cacheshield.spring;

import java.time.Duration;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * A method's result with its bytes, and how to store it. One read from Redis has no ttl or tags.
 */
@SuppressWarnings("ArrayRecordComponent") // Entries are never compared as records.
record Entry(@Nullable Object result, byte[] bytes, Duration ttl, List<String> tags) {
  Entry(@Nullable Object result, byte[] bytes) {
    this(result, bytes, Duration.ZERO, List.of());
  }
}
