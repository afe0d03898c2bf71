package cacheshield;

/** A loader asked for a key that it is loading, directly or through other loaders. */
public final class RecursiveLoadException extends ShieldException {
  private static final long serialVersionUID = 1;

  RecursiveLoadException(String message) {
    super(message, null);
  }
}
