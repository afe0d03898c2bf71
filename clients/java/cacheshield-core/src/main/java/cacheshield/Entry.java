package cacheshield;

import java.time.Duration;
import java.util.List;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/** A value that is ready to be stored, with what its policy says about it. */
final class Entry<V> {
  /** The value as a hit would give it. */
  final @Nullable V value;

  /** Null for a negative entry. */
  final byte @Nullable [] bytes;

  final boolean isStorable;
  final List<String> tags;
  private final @Nullable Duration ttl;
  private final Policy<V> policy;

  Entry(Key key, @Nullable V loaded, Policy<V> policy, Settings settings) {
    this.policy = policy;
    if (loaded == null) {
      value = null;
      bytes = null;
      ttl = policy.nullTtl;
      List<String> found = tagsOfNull(key, settings);
      tags = found == null ? List.of() : found;
      isStorable = found != null && storesNull();
      return;
    }
    bytes = policy.codec.encode(loaded);
    value = policy.codec.decode(bytes);
    boolean isWanted = ask("storeIf", key, () -> policy.storeIf.test(loaded));
    ttl =
        isWanted
            ? ask("ttl", key, () -> checked(policy.ttl.apply(key.name, loaded)))
            : Duration.ZERO;
    isStorable = ttl.compareTo(Check.MILLISECOND) >= 0;
    tags =
        isStorable
            ? ask("tags", key, () -> Policy.checkTags(policy.tags.apply(key.name, loaded)))
            : List.of();
  }

  private static Duration checked(Duration ttl) {
    return Check.given("ttl", ttl).isNegative()
        ? Duration.ZERO
        : Check.orForever("ttl", ttl, Duration.ZERO);
  }

  private static <T> T ask(String option, Key key, Supplier<T> function) {
    try {
      return function.get();
    } catch (RuntimeException e) {
      throw new IllegalArgumentException(
          "the " + option + " function failed for " + key + ": " + e, e);
    }
  }

  private boolean storesNull() {
    try {
      return policy.storeIf.test(null);
    } catch (RuntimeException writtenForValues) {
      return true;
    }
  }

  /** Null if they are unknown: no invalidation could end an entry that was stored without them. */
  private @Nullable List<String> tagsOfNull(Key key, Settings settings) {
    try {
      return Policy.checkTags(policy.tags.apply(key.name, null));
    } catch (RuntimeException e) {
      if (!settings.warnedOfNullTags().getAndSet(true)) {
        Settings.warn(
            "The tags function failed on null for "
                + key
                + ", so no negative entry is stored. Let it return tags for null too.",
            e);
      }
      return null;
    }
  }

  /** Whether it can be stored. Under the bridge, only what a plain string can carry is. */
  boolean fits(Settings settings) {
    return isStorable && (!settings.bridge() || (bytes != null && tags.isEmpty()));
  }

  Command command(Key key, Settings settings) {
    Command command;
    if (bytes == null) {
      command = new Command("CACHE.SETNULL").add(key.bytes);
      if (ttl != null) {
        command.add(Command.text(ttl));
      }
      command.option("JITTER", policy.nullJitter);
    } else {
      command =
          new Command("CACHE.SETJ")
              .add(key.bytes)
              .add(bytes)
              .add(Command.text(ttl))
              .option("JITTER", policy.jitter);
      if (!settings.bridge()) {
        command.option("STALE", policy.window()).option("DELTA", policy.delta);
      }
    }
    return tags.isEmpty()
        ? command
        : command.add("TAGS").add(tags.size()).addAll(tags.stream().map(settings::tag).toList());
  }
}
