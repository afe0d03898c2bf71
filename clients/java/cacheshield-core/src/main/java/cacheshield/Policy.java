package cacheshield;

import java.time.Duration;
import java.time.temporal.ChronoUnit;
import java.util.Collection;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.function.BiFunction;
import java.util.function.Consumer;
import java.util.function.Function;
import java.util.function.Predicate;
import org.jspecify.annotations.Nullable;

/** How one kind of value is cached. It is immutable, so build it once and keep it. */
public final class Policy<V> {
  /** A ttl or a stale window that never ends. */
  public static final Duration FOREVER = ChronoUnit.FOREVER.getDuration();

  private static final int MOST_TAGS = 1024;

  record Limit(String name, int loads) {}

  record Guard(String filter, Function<String, String> item) {}

  final Codec<V> codec;
  final @Nullable BiFunction<String, ? super V, Duration> ttl;
  final @Nullable String jitter;
  final @Nullable Duration stale;
  final @Nullable Duration staleIfError;
  final boolean background;
  final boolean fresh;
  final double beta;
  final @Nullable Duration delta;
  final @Nullable Duration nullTtl;
  final @Nullable String nullJitter;
  final Duration timeout;
  final Duration backoff;
  final Duration passTtl;
  final @Nullable Duration lease;
  final @Nullable Limit limit;
  final @Nullable Guard guard;
  final BiFunction<String, ? super @Nullable V, ? extends Collection<String>> tags;
  final Predicate<? super @Nullable V> storeIf;
  final Predicate<? super Throwable> missing;
  final @Nullable Consumer<Event> listener;

  /** Whether its last read was a hit. It only chooses how to read, so a race is harmless. */
  boolean isHitting;

  private Policy(Builder<V> builder) {
    codec = builder.codec;
    ttl = builder.ttl;
    jitter = builder.jitter;
    stale = builder.stale;
    staleIfError = builder.staleIfError;
    background = builder.background;
    fresh = builder.fresh;
    beta = builder.beta;
    delta = builder.delta;
    nullTtl = builder.nullTtl;
    nullJitter = builder.nullJitter;
    timeout = builder.timeout;
    backoff = builder.backoff;
    passTtl = builder.passTtl;
    lease = builder.lease;
    limit = builder.limit;
    guard = builder.guard;
    tags = builder.tags;
    storeIf = builder.storeIf;
    missing = builder.missing;
    listener = builder.listener;
  }

  /** Begins a policy for values that are stored as JSON. */
  public static <V> Builder<V> json(Class<V> type) {
    return builder(Codec.json(type));
  }

  /** Begins a policy for values that this codec stores. */
  public static <V> Builder<V> builder(Codec<V> codec) {
    return new Builder<>(Check.given("codec", codec));
  }

  /** Begins a policy that is like this one. */
  public Builder<V> toBuilder() {
    var builder = new Builder<>(codec);
    builder.ttl = ttl;
    builder.jitter = jitter;
    builder.stale = stale;
    builder.staleIfError = staleIfError;
    builder.background = background;
    builder.fresh = fresh;
    builder.beta = beta;
    builder.delta = delta;
    builder.nullTtl = nullTtl;
    builder.nullJitter = nullJitter;
    builder.timeout = timeout;
    builder.backoff = backoff;
    builder.passTtl = passTtl;
    builder.lease = lease;
    builder.limit = limit;
    builder.guard = guard;
    builder.tags = tags;
    builder.storeIf = storeIf;
    builder.missing = missing;
    builder.listener = listener;
    return builder;
  }

  void requireTtl() {
    Check.that(ttl != null, "the policy has no ttl");
  }

  /** How long the server keeps a value past its ttl. */
  @Nullable Duration window() {
    return stale == null || (staleIfError != null && staleIfError.compareTo(stale) > 0)
        ? staleIfError
        : stale;
  }

  /** Whether a stale value with this long to live is served only after an error. */
  boolean isOnlyForErrors(long msLeft) {
    if (staleIfError == null || (stale != null && stale.compareTo(staleIfError) >= 0)) {
      return false;
    }
    return stale == null || staleIfError.minusMillis(msLeft).compareTo(stale) > 0;
  }

  static List<String> checkTags(Collection<String> tags) {
    Check.that(
        Check.given("tags", tags).size() <= MOST_TAGS,
        "an entry has at most " + MOST_TAGS + " tags");
    tags.forEach(tag -> Check.text("a tag", tag));
    return List.copyOf(tags);
  }

  /** Each method throws {@link IllegalArgumentException} for a value that is out of range. */
  public static final class Builder<V> {
    private final Codec<V> codec;
    private @Nullable BiFunction<String, ? super V, Duration> ttl;
    private @Nullable String jitter;
    private @Nullable Duration stale;
    private @Nullable Duration staleIfError;
    private boolean background;
    private boolean fresh;
    private double beta;
    private @Nullable Duration delta;
    private @Nullable Duration nullTtl;
    private @Nullable String nullJitter;
    private Duration timeout = Duration.ofSeconds(30);
    private Duration backoff = Duration.ofSeconds(1);
    private Duration passTtl = Duration.ofSeconds(10);
    private @Nullable Duration lease;
    private @Nullable Limit limit;
    private @Nullable Guard guard;
    private BiFunction<String, ? super @Nullable V, ? extends Collection<String>> tags =
        (key, value) -> List.of();
    private Predicate<? super @Nullable V> storeIf = value -> true;
    private Predicate<? super Throwable> missing = error -> false;
    private @Nullable Consumer<Event> listener;

    private Builder(Codec<V> codec) {
      this.codec = codec;
    }

    /** How long a value is fresh, or {@link Policy#FOREVER}. Every call that stores needs it. */
    public Builder<V> ttl(Duration ttl) {
      Check.orForever("ttl", ttl, Check.MILLISECOND);
      this.ttl = (key, value) -> ttl;
      return this;
    }

    /** A ttl for each key and value. If it is zero or less, the value isn't stored. */
    public Builder<V> ttl(BiFunction<String, ? super V, Duration> ttl) {
      this.ttl = Check.given("ttl", ttl);
      return this;
    }

    /** The most that is added to the ttl at random. The server's default is 10%. */
    public Builder<V> jitter(Duration most) {
      jitter = Command.text(Check.span("jitter", most));
      return this;
    }

    /** The same, as a percentage of the ttl. */
    public Builder<V> jitterPercent(int percent) {
      jitter = Check.atLeast("jitterPercent", percent, 0) + "%";
      return this;
    }

    /** How long an expired value is served while one caller reloads it. */
    public Builder<V> stale(Duration window) {
      stale = Check.orForever("stale", window, Duration.ZERO);
      return this;
    }

    /** How long an expired value is kept for when a load fails, times out or finds no place. */
    public Builder<V> staleIfError(Duration window) {
      staleIfError = Check.orForever("staleIfError", window, Duration.ZERO);
      return this;
    }

    /** Whether a value that can still be served is reloaded after the call, on another thread. */
    public Builder<V> background(boolean background) {
      this.background = background;
      return this;
    }

    /** Whether never to take a stale value. */
    public Builder<V> fresh(boolean fresh) {
      this.fresh = fresh;
      return this;
    }

    /** The eagerness of early refresh: 1 is usual, and the default of 0 is off. */
    public Builder<V> beta(double beta) {
      Check.that(
          Double.isFinite(beta) && beta >= 0, "beta must be a finite number from 0, not " + beta);
      this.beta = beta;
      return this;
    }

    /** The load time that early refresh assumes. By default it is measured. */
    public Builder<V> delta(Duration delta) {
      this.delta = Check.span("delta", delta);
      return this;
    }

    /** The ttl of a negative entry. The server's default is 30 s. */
    public Builder<V> nullTtl(Duration ttl) {
      nullTtl = Check.orForever("nullTtl", ttl, Check.MILLISECOND);
      return this;
    }

    /** The jitter of a negative entry. */
    public Builder<V> nullJitter(Duration most) {
      nullJitter = Command.text(Check.span("nullJitter", most));
      return this;
    }

    /** The call's deadline, which covers waiting and loading. The default is 30 s. */
    public Builder<V> timeout(Duration timeout) {
      this.timeout = Check.positive("timeout", timeout);
      return this;
    }

    /** How long a failed load keeps others from trying. The default is 1 s. */
    public Builder<V> backoff(Duration backoff) {
      this.backoff = Check.between("backoff", backoff, Duration.ZERO, Check.LONGEST_LEASE);
      return this;
    }

    /** How long callers load side by side after a result that can't be cached: 10 s by default. */
    public Builder<V> passTtl(Duration ttl) {
      passTtl = Check.between("passTtl", ttl, Check.MILLISECOND, Check.LONGEST_LEASE);
      return this;
    }

    /** How long a frozen process keeps the key that it was loading. */
    public Builder<V> lease(Duration lease) {
      this.lease = Check.between("lease", lease, Check.MILLISECOND, Check.LONGEST_LEASE);
      return this;
    }

    /** Lets at most this many loads run at once under the name, for each primary. */
    public Builder<V> limit(String name, int loads) {
      int size = Check.text("a limit's name", name).length;
      Check.that(size >= 1 && size <= 128, "a limit's name must have 1 to 128 bytes, not " + size);
      limit = new Limit(name, Check.atLeast("a limit's loads", loads, 1));
      return this;
    }

    /** Answers null without a load if the filter rules out the key's item. */
    public Builder<V> guard(String filter, Function<String, String> itemOfKey) {
      Check.text("a guard's filter", filter);
      guard = new Guard(filter, Check.given("a guard's item", itemOfKey));
      return this;
    }

    /** Adds tags for every entry. Those given before, or copied by {@code toBuilder}, stay. */
    public Builder<V> tags(Collection<String> tags) {
      List<String> fixed = checkTags(tags);
      return tags((key, value) -> fixed);
    }

    /** Adds tags for each key and value. The value is null for a negative entry. */
    public Builder<V> tags(
        BiFunction<String, ? super @Nullable V, ? extends Collection<String>> tags) {
      Check.given("tags", tags);
      var earlier = this.tags;
      this.tags =
          (key, value) -> {
            var all = new LinkedHashSet<String>(earlier.apply(key, value));
            all.addAll(checkTags(tags.apply(key, value)));
            return all;
          };
      return this;
    }

    /** Stores only the results that pass this test. It is asked about null too. */
    public Builder<V> storeIf(Predicate<? super @Nullable V> test) {
      storeIf = Check.given("storeIf", test);
      return this;
    }

    /** Takes a loader's errors that pass this test to mean that the value doesn't exist. */
    public Builder<V> missing(Predicate<? super Throwable> test) {
      missing = Check.given("missing", test);
      return this;
    }

    /** Hears the events of this policy's calls, as the shield's listener also does. */
    public Builder<V> listener(Consumer<Event> listener) {
      this.listener = Check.given("listener", listener);
      return this;
    }

    /** Returns the policy. */
    public Policy<V> build() {
      return new Policy<>(this);
    }
  }
}
