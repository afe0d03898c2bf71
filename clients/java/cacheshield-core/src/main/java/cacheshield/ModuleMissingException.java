package cacheshield;

import org.jspecify.annotations.Nullable;

/** The server has not loaded the module, or a proxy in between refuses its commands. */
public final class ModuleMissingException extends ShieldException {
  private static final long serialVersionUID = 1;

  ModuleMissingException(String message, @Nullable Throwable cause) {
    super(message, cause);
  }
}
