package cacheshield;

import java.util.function.Function;
import org.jspecify.annotations.Nullable;
import tools.jackson.core.type.TypeReference;
import tools.jackson.databind.JavaType;
import tools.jackson.databind.ObjectMapper;

/** Turns values into the bytes that Redis stores, and back. It must be thread-safe. */
public interface Codec<V> {
  /** Encodes a value, which is never null. If it throws, the load fails. */
  byte[] encode(V value);

  /** Decodes stored bytes. If it throws, they count as a miss and are replaced. */
  @Nullable V decode(byte[] bytes);

  /** JSON, which the other languages' packages read and write too. */
  static <V> Codec<V> json(Class<V> type) {
    return json(Json.MAPPER, Json.MAPPER.constructType(type));
  }

  /** JSON for a generic type, such as {@code new TypeReference<List<User>>() {}}. */
  static <V> Codec<V> json(TypeReference<V> type) {
    return json(Json.MAPPER, Json.MAPPER.constructType(type));
  }

  /** JSON as your own mapper writes and reads it. */
  static <V> Codec<V> json(ObjectMapper mapper, JavaType type) {
    var reader = mapper.readerFor(type);
    return of(mapper.writerFor(type)::writeValueAsBytes, bytes -> reader.<V>readValue(bytes));
  }

  /** Bytes as they are. */
  static Codec<byte[]> bytes() {
    return of(byte[]::clone, byte[]::clone);
  }

  /** A codec made of two functions. */
  static <V> Codec<V> of(Function<V, byte[]> encoder, Function<byte[], @Nullable V> decoder) {
    return new Codec<>() {
      @Override
      public byte[] encode(V value) {
        return encoder.apply(value);
      }

      @Override
      public @Nullable V decode(byte[] bytes) {
        return decoder.apply(bytes);
      }
    };
  }
}
