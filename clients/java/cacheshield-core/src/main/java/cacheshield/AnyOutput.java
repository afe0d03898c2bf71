package cacheshield;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.lettuce.core.RedisCommandExecutionException;
import io.lettuce.core.codec.ByteArrayCodec;
import io.lettuce.core.output.CommandOutput;
import java.nio.ByteBuffer;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.List;
import org.jspecify.annotations.Nullable;

/** Parses a reply into bytes, longs and lists. An error inside an array becomes its element. */
final class AnyOutput extends CommandOutput<byte[], byte[], Object> {
  private record Open(List<@Nullable Object> items, int size) {}

  private final Deque<Open> open = new ArrayDeque<>(4);

  AnyOutput() {
    super(ByteArrayCodec.INSTANCE, null);
  }

  @Override
  public void set(@Nullable ByteBuffer bytes) {
    add(bytes == null ? null : codec.decodeValue(bytes));
  }

  @Override
  public void set(long number) {
    add(number);
  }

  @Override
  public void set(boolean yes) {
    add(yes ? 1L : 0L);
  }

  @Override
  public void setError(ByteBuffer message) {
    String text = UTF_8.decode(message).toString();
    if (open.isEmpty()) {
      setError(text);
    } else {
      add(new RedisCommandExecutionException(text));
    }
  }

  @Override
  public void multi(int count) {
    if (count > 0) {
      open.push(new Open(new ArrayList<>(count), count));
    } else {
      add(count == 0 ? List.of() : null);
    }
  }

  private void add(@Nullable Object item) {
    Open array = open.peek();
    if (array == null) {
      output = item;
      return;
    }
    array.items.add(item);
    if (array.items.size() == array.size) {
      add(open.pop().items);
    }
  }

  static String text(Object bytes) {
    return new String((byte[]) bytes, UTF_8);
  }
}
