package cacheshield;

import java.util.List;
import java.util.Map;

/** Fetches several values from the origin in one query. */
@FunctionalInterface
public interface BatchLoader<V, E extends Exception> {
  /** Returns the values by key, and omits those that don't exist. */
  Map<String, ? extends V> load(List<String> keys) throws E;
}
