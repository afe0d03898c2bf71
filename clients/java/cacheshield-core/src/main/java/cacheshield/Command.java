package cacheshield;

import static java.nio.charset.StandardCharsets.US_ASCII;

import io.lettuce.core.codec.ByteArrayCodec;
import io.lettuce.core.protocol.CommandArgs;
import io.lettuce.core.protocol.ProtocolKeyword;
import java.time.Duration;
import java.util.List;
import org.jspecify.annotations.Nullable;

/** A command's name and arguments. */
final class Command {
  final ProtocolKeyword name;
  final CommandArgs<byte[], byte[]> args = new CommandArgs<>(ByteArrayCodec.INSTANCE);

  Command(String name) {
    this.name = new Name(name);
  }

  Command add(byte[] bytes) {
    args.add(bytes);
    return this;
  }

  Command add(String ascii) {
    return add(ascii.getBytes(US_ASCII));
  }

  Command add(long number) {
    args.add(number);
    return this;
  }

  Command addAll(List<byte[]> all) {
    all.forEach(args::add);
    return this;
  }

  Command flag(String flag, boolean isOn) {
    return isOn ? add(flag) : this;
  }

  Command option(String option, @Nullable String value) {
    return value == null ? this : add(option).add(value);
  }

  Command option(String option, @Nullable Duration value) {
    return value == null ? this : option(option, text(value));
  }

  static String text(Duration duration) {
    return duration.equals(Policy.FOREVER) ? "FOREVER" : duration.toMillis() + "ms";
  }

  private record Name(String text) implements ProtocolKeyword {
    @Override
    public byte[] getBytes() {
      return text.getBytes(US_ASCII);
    }

    @Override
    public String toString() {
      return text;
    }
  }
}
