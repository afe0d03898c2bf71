package cacheshield;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.nio.charset.Charset;
import java.time.Duration;
import org.jspecify.annotations.Nullable;

/** Checks of arguments. Each error names the argument. */
final class Check {
  static final Duration MILLISECOND = Duration.ofMillis(1);
  static final Duration LONGEST_LEASE = Duration.ofMinutes(10);
  static final Duration LONGEST = Duration.ofDays(3650);

  private Check() {}

  static void that(boolean holds, String message) {
    if (!holds) {
      throw new IllegalArgumentException(message);
    }
  }

  static <T> T given(String name, @Nullable T value) {
    if (value == null) {
      throw new IllegalArgumentException(name + " must not be null");
    }
    return value;
  }

  static int atLeast(String name, int value, int least) {
    that(value >= least, name + " must be at least " + least + ", not " + value);
    return value;
  }

  static Duration between(String name, Duration value, Duration least, Duration most) {
    if (given(name, value).compareTo(least) < 0 || value.compareTo(most) > 0) {
      String top = most.toDays() > 0 ? most.toDays() + " days" : most.toMinutes() + " minutes";
      throw new IllegalArgumentException(
          name + " must be from " + least.toMillis() + " ms to " + top + ", not " + value);
    }
    return value;
  }

  static Duration positive(String name, Duration value) {
    return between(name, value, MILLISECOND, LONGEST);
  }

  static Duration span(String name, Duration value) {
    return between(name, value, Duration.ZERO, LONGEST);
  }

  static Duration orForever(String name, Duration value, Duration least) {
    return Policy.FOREVER.equals(value) ? value : between(name, value, least, LONGEST);
  }

  static byte[] text(String name, String value) {
    return text(name, value, UTF_8);
  }

  /** Java encodes what a charset lacks as "?", which would give different texts one key. */
  static byte[] text(String name, String value, Charset charset) {
    byte[] bytes = given(name, value).getBytes(charset);
    if (!new String(bytes, charset).equals(value)) {
      throw new IllegalArgumentException(
          name + " has a lone surrogate or another character that " + charset + " lacks: " + value);
    }
    return bytes;
  }
}
