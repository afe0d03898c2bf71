package cacheshield;

import org.jspecify.annotations.Nullable;

/**
 * What a key holds.
 *
 * @param value null for a negative entry
 */
public record Cached<V>(@Nullable V value) {}
