package cacheshield;

import org.jspecify.annotations.Nullable;

/** The base of this package's errors. It is itself thrown when Redis refuses a command. */
public class ShieldException extends RuntimeException {
  private static final long serialVersionUID = 1;

  ShieldException(String message, @Nullable Throwable cause) {
    super(message, cause);
  }
}
