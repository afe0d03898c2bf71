package cacheshield;

import org.jspecify.annotations.Nullable;

/** Fetches one value from the origin. */
@FunctionalInterface
public interface Loader<V, E extends Exception> {
  /** Returns the value, or null if it doesn't exist. */
  @Nullable V load() throws E;
}
