package cacheshield;

import io.lettuce.core.RedisCommandExecutionException;
import java.util.Set;
import org.jspecify.annotations.Nullable;

/** What a failed command says about its server. */
enum Fault {
  /** It can't be reached, or can't serve now. */
  DOWN,
  /** It serves hits and takes no writes. */
  FULL,
  /** It won't run this command, however often it is sent. */
  REFUSED;

  private static final Set<String> DOWN_CODES =
      Set.of("LOADING", "CLUSTERDOWN", "MASTERDOWN", "READONLY", "BUSY");
  private static final Set<String> FULL_CODES = Set.of("OOM", "MISCONF", "NOREPLICAS", "TRYAGAIN");

  private static final Set<String> WRONG_SETTINGS =
      Set.of(
          "WRONGPASS",
          "NOAUTH",
          "NOPERM",
          "without any password configured",
          "DB index is out of range",
          "RedisURI is not available");

  static Fault of(Throwable error) {
    if (error instanceof RedisCommandExecutionException) {
      String code = code(error);
      if (DOWN_CODES.contains(code) || says(error, "max number of clients")) {
        return DOWN;
      }
      return FULL_CODES.contains(code) ? FULL : REFUSED;
    }
    return wrongSetting(error) == null ? DOWN : REFUSED;
  }

  /** The error that the caller gets. Its cause is Lettuce's. */
  static ShieldException explain(Throwable error, String server) {
    if (of(error) != REFUSED) {
      return new UnavailableException(server + " is unavailable: " + error, error);
    }
    if (says(error, "unknown command")) {
      return new ModuleMissingException(
          server
              + " lacks the Cacheshield module. Start it with --loadmodule, and use no proxy that refuses the module's commands. It said: "
              + error.getMessage(),
          error);
    }
    Throwable denial = wrongSetting(error);
    return new ShieldException(
        server + " refused: " + (denial == null ? error : denial).getMessage(), error);
  }

  /** The first word of the server's error reply, or nothing if the error is not one. */
  static String code(@Nullable Throwable error) {
    if (error instanceof ShieldException) {
      return code(error.getCause());
    }
    return error instanceof RedisCommandExecutionException
        ? String.valueOf(error.getMessage()).split(" ", 2)[0]
        : "";
  }

  static boolean says(Throwable error, String text) {
    return String.valueOf(error.getMessage()).contains(text);
  }

  /** Now and then Lettuce reports a refused handshake, such as a wrong password, as only that. */
  static boolean hidesItsCause(@Nullable Throwable error) {
    return error != null
        && (says(error, "RedisHandshakeHandler not registered")
            || says(error, "Connection closed prematurely")
            || hidesItsCause(error.getCause()));
  }

  /** Lettuce reports a wrong setting, such as a password, deep inside its failure to connect. */
  private static @Nullable Throwable wrongSetting(@Nullable Throwable error) {
    if (error == null || WRONG_SETTINGS.stream().anyMatch(text -> says(error, text))) {
      return error;
    }
    for (Throwable suppressed : error.getSuppressed()) {
      if (wrongSetting(suppressed) != null) {
        return wrongSetting(suppressed);
      }
    }
    return wrongSetting(error.getCause());
  }
}
