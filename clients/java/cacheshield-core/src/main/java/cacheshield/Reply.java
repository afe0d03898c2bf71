package cacheshield;

import java.util.List;
import java.util.Locale;
import org.jspecify.annotations.Nullable;

/** The answer to one key's read. */
final class Reply {
  /** The server's states, and ERROR. */
  enum State {
    HIT,
    STALE,
    NULL,
    MISS,
    WAIT,
    BUSY,
    FAILED,
    PENDING,
    NOINBOX,
    ERROR
  }

  static final Reply AGAIN = new Reply(State.WAIT, null, null, 0, null);

  static final Reply NOINBOX = new Reply(State.NOINBOX, null, null, 0, null);

  final State state;
  final byte @Nullable [] value;
  final byte @Nullable [] token;
  final long ms;
  final @Nullable Throwable error;

  private Reply(
      State state,
      byte @Nullable [] value,
      byte @Nullable [] token,
      long ms,
      @Nullable Throwable error) {
    this.state = state;
    this.value = value;
    this.token = token;
    this.ms = ms;
    this.error = error;
  }

  static Reply of(Throwable error) {
    return new Reply(State.ERROR, null, null, 0, error);
  }

  static Reply parse(Object reply, Node node) {
    if (reply instanceof byte[] brief) {
      return new Reply(State.HIT, brief, null, 0, null);
    }
    if (reply instanceof Throwable error) {
      return of(Fault.explain(error, node.name));
    }
    List<?> items = (List<?>) reply;
    State state = State.valueOf(AnyOutput.text(items.get(0)).toUpperCase(Locale.ROOT));
    return new Reply(
        state, (byte[]) items.get(1), (byte[]) items.get(2), (Long) items.get(3), null);
  }
}
