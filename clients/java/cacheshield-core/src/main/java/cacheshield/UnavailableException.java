package cacheshield;

import org.jspecify.annotations.Nullable;

/** Redis is down, and the call has no fallback. A write may or may not have taken effect. */
public final class UnavailableException extends ShieldException {
  private static final long serialVersionUID = 1;

  UnavailableException(String message, @Nullable Throwable cause) {
    super(message, cause);
  }
}
