package cacheshield;

/** The limit, or the bound on direct loads, had no place for this call in time. */
public final class LimitFullException extends ShieldException {
  private static final long serialVersionUID = 1;

  LimitFullException(String message) {
    super(message, null);
  }
}
