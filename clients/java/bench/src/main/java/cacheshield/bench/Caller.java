package cacheshield.bench;

import static cacheshield.bench.Contenders.PRODUCT;
import static java.nio.charset.StandardCharsets.UTF_8;

import cacheshield.bench.Contenders.Contender;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Scanner;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.atomic.AtomicInteger;

/** One process of the benchmark. It takes an order on each line from run.py, and answers it. */
public final class Caller {
  private static final ExecutorService THREADS = Executors.newCachedThreadPool();

  private Caller() {}

  public static void main(String[] args) throws Exception {
    var contenders = Contenders.on(args[0]);
    var orders = new BufferedReader(new InputStreamReader(System.in, UTF_8));
    for (String line = orders.readLine(); line != null; line = orders.readLine()) {
      var words = new Scanner(line);
      Contender contender = contenders.get(words.next());
      System.out.println(
          words.next().equals("hits")
              ? medianHit(contender, words.nextInt())
              : herd(contender, words.next(), words.nextInt(), words.nextInt(), words.nextInt()));
    }
    System.exit(0);
  }

  /** In nanoseconds. */
  private static long medianHit(Contender contender, int calls) {
    long[] times = new long[calls];
    for (int at = 0; at < calls; at++) {
      long start = System.nanoTime();
      Object value = contender.get("hot", () -> PRODUCT);
      times[at] = System.nanoTime() - start;
      check(value);
    }
    Arrays.sort(times);
    return times[calls / 2];
  }

  /** Returns how many loads this process made. */
  private static long herd(Contender contender, String round, int keys, int callers, int loadMs)
      throws Exception {
    var loads = new AtomicInteger();
    List<Callable<Object>> calls = new ArrayList<>();
    for (int at = 0; at < keys * callers; at++) {
      String key = round + ":" + at % keys;
      calls.add(
          () ->
              contender.get(
                  key,
                  () -> {
                    loads.incrementAndGet();
                    Thread.sleep(loadMs);
                    return PRODUCT;
                  }));
    }
    for (var call : THREADS.invokeAll(calls)) {
      check(call.get());
    }
    return loads.get();
  }

  private static void check(Object value) {
    if (!PRODUCT.equals(value)) {
      throw new IllegalStateException("wrong value: " + value);
    }
  }
}
