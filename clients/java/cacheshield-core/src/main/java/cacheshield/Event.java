package cacheshield;

import java.time.Duration;
import org.jspecify.annotations.Nullable;

/**
 * Something to count or time. A batch reports one event for each key.
 *
 * @param key the key without the prefix, or null for an event of a server
 * @param duration the loader's time for LOADED and LOAD_FAILED, zero for an event of a server, and
 *     otherwise the time since the call began
 */
public record Event(Type type, @Nullable String key, Duration duration, @Nullable Throwable error) {
  /** What happened. */
  public enum Type {
    /** A fresh value was served without a load by this caller. */
    HIT,
    /** A stale value was served. */
    STALE,
    /** A negative entry or a guard answered. */
    NULL,
    /** A caller began to wait, behind a load or in a limit's line. */
    WAIT,
    /** A loader began. */
    LOAD,
    /** A loader began whose result won't be cached, usually because Redis is down. */
    DIRECT_LOAD,
    /** A loader ended with a result. */
    LOADED,
    /** A loader failed, or was cancelled at its deadline. */
    LOAD_FAILED,
    /** A loaded value was not stored, usually because its key was invalidated meanwhile. */
    FILL_REFUSED,
    /** A stored value could not be decoded, and counts as a miss. */
    UNREADABLE,
    /** A server didn't answer, or an inbox could not be opened. */
    REDIS_ERROR,
    /** Calls now skip a primary. */
    BREAKER_OPEN,
    /** That primary answers again. */
    BREAKER_CLOSED
  }
}
