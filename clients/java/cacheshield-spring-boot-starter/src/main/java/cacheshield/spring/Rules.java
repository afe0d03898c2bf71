package cacheshield.spring;

import static cacheshield.spring.CacheshieldProperties.apply;
import static java.util.Objects.requireNonNullElse;

import cacheshield.Codec;
import cacheshield.Event;
import cacheshield.Policy;
import cacheshield.spring.CacheshieldProperties.Settings;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Objects;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;

/** A cache's settings, checked and turned into policies. */
final class Rules {
  /** How long an uncommitted value outlives a process that dies in its transaction. */
  private static final Duration UNCOMMITTED = Duration.ofSeconds(10);

  private static final Duration MILLISECOND = Duration.ofMillis(1);

  /** For loads and writes. A loader that returns null has failed, and lets the waiters load. */
  final Policy<Entry> usual;

  /** For those in a transaction that may yet roll back. */
  final Policy<Entry> uncommitted;

  /** For reads with no loader, which can't replace a stale value. */
  final Policy<Entry> lookup;

  /** For storing a committed value again, with its full ttl. */
  final Policy<Entry> commit;

  final Settings settings;
  private final List<TagTemplate> tags = new ArrayList<>();

  Rules(
      String cache, String path, Settings settings, Codec<Entry> codec, Consumer<Event> listener) {
    this.settings = settings;
    var policy = Policy.builder(codec).jitterPercent(0).backoff(Duration.ZERO);
    apply(path + ".ttl", settings.ttl(), policy::ttl);
    apply(path + ".jitter-percent", settings.jitterPercent(), policy::jitterPercent);
    apply(path + ".beta", settings.beta(), policy::beta);
    apply(path + ".timeout", settings.timeout(), policy::timeout);
    apply(path + ".backoff", settings.backoff(), policy::backoff);
    apply(path + ".limit-name", settings.limitName(), name -> policy.limit(name, 1));
    apply(
        path + ".limit",
        settings.limit(),
        loads -> policy.limit(requireNonNullElse(settings.limitName(), cache), loads));
    apply(
        path + ".limit-name",
        settings.limit() == null ? settings.limitName() : null,
        name -> {
          throw new IllegalArgumentException("it needs a limit");
        });
    apply(
        path + ".tags", settings.tags(), all -> all.forEach(tag -> tags.add(new TagTemplate(tag))));
    policy.storeIf(Objects::nonNull).tags((key, entry) -> entry == null ? List.of() : entry.tags());

    uncommitted =
        policy.listener(listener).build().toBuilder()
            .ttl((key, entry) -> entry.ttl().compareTo(UNCOMMITTED) < 0 ? entry.ttl() : UNCOMMITTED)
            .fresh(settings.staleIfError() != null)
            .beta(0)
            .build();
    apply(path + ".stale", settings.stale(), policy::stale);
    apply(path + ".stale-if-error", settings.staleIfError(), policy::staleIfError);
    usual = policy.ttl((key, entry) -> entry.ttl()).build();
    lookup = usual.toBuilder().fresh(true).build();
    commit =
        lookup.toBuilder()
            .listener(event -> {})
            .passTtl(MILLISECOND)
            .timeout(Duration.ofSeconds(1))
            .build();
  }

  /** Throws if a setting is out of range. */
  static void check(String cache, String path, Settings settings) {
    var unused =
        new Rules(cache, path, settings, Codec.of(Entry::bytes, bytes -> null), event -> {});
  }

  boolean keepsOldValues() {
    return settings.stale() != null || settings.staleIfError() != null;
  }

  /** To Spring, a time to live that isn't positive means for ever. */
  static Duration ttl(@Nullable Duration ttl) {
    if (ttl == null || ttl.isZero() || ttl.isNegative() || ttl.toDays() >= 3650) {
      return Policy.FOREVER;
    }
    return ttl.compareTo(MILLISECOND) < 0 ? MILLISECOND : ttl;
  }

  boolean hasTags() {
    return !tags.isEmpty();
  }

  List<String> tags(Object key, @Nullable Object result) {
    return tags.stream().flatMap(tag -> tag.expand(key, result).stream()).distinct().toList();
  }
}
