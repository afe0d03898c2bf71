package cacheshield;

/** Another caller's load just failed, and there is nothing to serve. */
public final class OriginFailedException extends ShieldException {
  private static final long serialVersionUID = 1;

  OriginFailedException(String message) {
    super(message, null);
  }
}
