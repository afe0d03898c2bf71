package cacheshield.scenarios;

import static java.nio.charset.StandardCharsets.UTF_8;

import cacheshield.ShieldException;
import io.netty.util.concurrent.DefaultThreadFactory;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.CancellationException;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.logging.Handler;
import java.util.logging.LogRecord;
import java.util.logging.Logger;
import tools.jackson.core.json.JsonReadFeature;
import tools.jackson.core.json.JsonWriteFeature;
import tools.jackson.databind.json.JsonMapper;

/** Makes the calls that a shared scenario asks for. See clients/tests/apps.py. */
public final class Worker {
  static final ExecutorService THREADS =
      Executors.newCachedThreadPool(new DefaultThreadFactory("worker", true));

  private static final JsonMapper JSON =
      JsonMapper.builder()
          .enable(JsonReadFeature.ALLOW_NON_NUMERIC_NUMBERS)
          .enable(JsonWriteFeature.ESCAPE_NON_ASCII)
          .build();
  private static final Logger LOG = Logger.getLogger("cacheshield");
  private static final Map<Object, App> APPS = new ConcurrentHashMap<>();
  private static final Map<Object, Future<?>> CALLS = new ConcurrentHashMap<>();

  private Worker() {}

  public static void main(String[] args) throws IOException {
    LOG.setUseParentHandlers(false);
    LOG.addHandler(
        new Handler() {
          @Override
          public void publish(LogRecord record) {
            say("log", record.getMessage() + " " + record.getThrown());
          }

          @Override
          public void flush() {}

          @Override
          public void close() {}
        });
    var input = new BufferedReader(new InputStreamReader(System.in, UTF_8));
    for (String line = input.readLine(); line != null; line = input.readLine()) {
      obey(Options.map(JSON.readValue(line, Object.class)));
    }
  }

  static void say(Object... pairs) {
    Map<Object, Object> message = new HashMap<>();
    for (int at = 0; at < pairs.length; at += 2) {
      message.put(pairs[at], pairs[at + 1]);
    }
    System.out.println(JSON.writeValueAsString(message));
  }

  private static void obey(Map<String, Object> order) {
    switch ((String) order.get("op")) {
      case "finish" -> Script.RUNNING.get((Integer) order.get("load")).finish(order);
      case "cancel" -> CALLS.get(order.get("call")).cancel(true);
      default -> {
        var task = new java.util.concurrent.FutureTask<>(() -> answer(order), null);
        CALLS.put(order.get("id"), task);
        (order.get("load") instanceof Integer load ? Script.RUNNING.get(load).inside : THREADS)
            .execute(task);
      }
    }
  }

  private static void answer(Map<String, Object> call) {
    try {
      say(
          "answer",
          call.get("id"),
          "value",
          call.get("op").equals("open") ? open(call) : APPS.get(call.get("app")).obey(call));
    } catch (Exception e) {
      say("answer", call.get("id"), "error", nameOf(e), "message", String.valueOf(e.getMessage()));
    }
  }

  private static Object open(Map<String, Object> call) {
    var app = new App(call);
    APPS.put(call.get("app"), app);
    if (!Options.map(call.get("client")).containsKey("lazy")) {
      app.warmUp();
    }
    return null;
  }

  /** The error's name in Python. */
  static String nameOf(Throwable error) {
    if (error instanceof CancellationException || error instanceof InterruptedException) {
      return "Cancelled";
    }
    if (error instanceof IllegalArgumentException
        || error instanceof ClassCastException
        || error instanceof tools.jackson.core.JacksonException) {
      return "BadInput";
    }
    String name = error.getClass().getSimpleName();
    return error instanceof ShieldException ? name.replace("Exception", "Error") : name;
  }
}
