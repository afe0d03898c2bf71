package cacheshield;

import io.lettuce.core.RedisClient;
import io.lettuce.core.api.StatefulRedisConnection;
import io.lettuce.core.codec.ByteArrayCodec;
import java.util.concurrent.CompletableFuture;
import java.util.function.Supplier;

/** An open connection, and how to close it. */
record Wire(
    StatefulRedisConnection<byte[], byte[]> connection, Supplier<CompletableFuture<Void>> closer) {
  static Wire open(RedisClient client) {
    var connection = client.connect(ByteArrayCodec.INSTANCE);
    return new Wire(connection, connection::closeAsync);
  }
}
