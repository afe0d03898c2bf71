package cacheshield;

import static java.nio.charset.StandardCharsets.US_ASCII;

import java.util.UUID;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;

/**
 * A read that can only hit, for a policy whose last call did. It names an inbox that is never open,
 * so the server grants nothing, and it needs no ticket, deadline or cleanup.
 */
final class Glance {
  private static final byte[] NO_INBOX = UUID.randomUUID().toString().getBytes(US_ASCII);

  private Glance() {}

  static boolean suits(Engine engine, Key key, Policy<?> policy) {
    return policy.isHitting
        && policy.beta == 0
        && !engine.settings.bridge()
        && Scope.current() == null
        && !engine.invalidations.isOwed(key);
  }

  static Reply read(Engine engine, Key key, Policy<?> policy) {
    var command =
        new Command("CACHE.GETLOCK").add(key.bytes).add("INBOX").add(NO_INBOX).add(0).add("BRIEF");
    try {
      Object reply =
          engine.servers.send(key, command).get(policy.timeout.toNanos(), TimeUnit.NANOSECONDS);
      return Reply.parse(reply, engine.servers.owner(key));
    } catch (ExecutionException e) {
      return Reply.of(e.getCause());
    } catch (TimeoutException e) {
      return Reply.AGAIN;
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
      throw Futures.interrupted();
    }
  }
}
