package cacheshield;

import java.time.Duration;

/**
 * How to build the Bloom filter behind a guard.
 *
 * @param capacity the number of ids that it is sized for
 * @param errorRate the share of made-up ids that pass
 * @param every how long a build lasts before the next is due
 * @param timeout how long a build may take
 * @param check how often {@link Shield#keepFilter} asks whether a build is due
 */
public record Filter(
    String name,
    long capacity,
    double errorRate,
    Duration every,
    Duration timeout,
    Duration check) {
  public Filter {
    Check.text("a filter's name", name);
    Check.that(capacity >= 1, "capacity must be at least 1, not " + capacity);
    Check.that(
        errorRate >= 1e-15 && errorRate < 1,
        "errorRate must be from 1e-15 to below 1, not " + errorRate);
    Check.orForever("every", every, Check.MILLISECOND);
    Check.positive("timeout", timeout);
    Check.positive("check", check);
  }

  /** A filter with an error rate of 1%, which is built only when the server doesn't trust it. */
  public static Filter of(String name, long capacity) {
    return new Filter(
        name, capacity, 0.01, Policy.FOREVER, Duration.ofHours(1), Duration.ofSeconds(10));
  }

  /** Returns a copy with this error rate. */
  public Filter withErrorRate(double rate) {
    return new Filter(name, capacity, rate, every, timeout, check);
  }

  /** Returns a copy that is rebuilt at this age. */
  public Filter withEvery(Duration age) {
    return new Filter(name, capacity, errorRate, age, timeout, check);
  }

  /** Returns a copy whose builds may take this long. */
  public Filter withTimeout(Duration longest) {
    return new Filter(name, capacity, errorRate, every, longest, check);
  }

  /** Returns a copy that is checked this often. */
  public Filter withCheck(Duration period) {
    return new Filter(name, capacity, errorRate, every, timeout, period);
  }
}
