package cacheshield;

import java.util.Map;
import org.jspecify.annotations.Nullable;

/** One read of one key, and what it may hold on the server: a place in a wait, or a lease. */
final class Ticket {
  /** Takes the answers that come through an inbox. */
  interface Owner {
    /** Those that came together come in one call, so that their keys are loaded together. */
    void deliver(Map<Ticket, Reply> replies);
  }

  final Key key;
  final long number;
  final Owner owner;
  volatile @Nullable Inbox inbox;
  volatile @Nullable Reply reply;
  volatile boolean isAbandoned;

  Ticket(Key key, long number, Owner owner) {
    this.key = key;
    this.number = number;
    this.owner = owner;
  }

  byte @Nullable [] token() {
    Reply answer = reply;
    return answer == null ? null : answer.token;
  }
}
