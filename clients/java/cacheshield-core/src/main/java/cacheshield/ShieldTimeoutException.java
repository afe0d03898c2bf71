package cacheshield;

/** The call's deadline passed. */
public final class ShieldTimeoutException extends ShieldException {
  private static final long serialVersionUID = 1;

  ShieldTimeoutException(String message) {
    super(message, null);
  }
}
