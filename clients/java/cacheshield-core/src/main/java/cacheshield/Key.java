package cacheshield;

import java.util.Collection;
import org.jspecify.annotations.Nullable;

/** A key as the caller names it, and as the server does. */
final class Key {
  final String name;
  final byte[] bytes;

  Key(String name, byte[] bytes) {
    this.name = name;
    this.bytes = bytes;
  }

  @Override
  public boolean equals(@Nullable Object other) {
    return other instanceof Key key && name.equals(key.name);
  }

  @Override
  public int hashCode() {
    return name.hashCode();
  }

  @Override
  public String toString() {
    return "'" + name + "'";
  }

  static String describe(Collection<Key> keys) {
    return keys.iterator().next() + (keys.size() > 1 ? " and " + (keys.size() - 1) + " more" : "");
  }
}
