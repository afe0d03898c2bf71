package cacheshield;

import java.time.Duration;

/**
 * How to invalidate.
 *
 * @param stale how long the old value is still served while one caller reloads it
 * @param hold how long the origin's replicas may lag: what is stored meanwhile ends with the hold
 */
public record Invalidation(Duration stale, Duration hold) {
  /** Drops the value at once. */
  public static final Invalidation NOW = new Invalidation(Duration.ZERO, Duration.ZERO);

  public Invalidation {
    Check.span("stale", stale);
    Check.span("hold", hold);
  }

  /** Returns a copy with this stale window. */
  public Invalidation withStale(Duration window) {
    return new Invalidation(window, hold);
  }

  /** Returns a copy with this hold. */
  public Invalidation withHold(Duration lag) {
    return new Invalidation(stale, lag);
  }

  Invalidation stricter(Invalidation other) {
    return new Invalidation(
        stale.compareTo(other.stale) < 0 ? stale : other.stale,
        hold.compareTo(other.hold) > 0 ? hold : other.hold);
  }

  Command addTo(Command command) {
    return command
        .option("STALE", stale.isZero() ? null : stale)
        .option("HOLD", hold.isZero() ? null : hold);
  }
}
