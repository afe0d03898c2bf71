<?php
// Cacheshield's read loop on phpredis.
//
// As a program it caches the output of a shell command: php recipe.php 127.0.0.1:6379 today date

declare(strict_types=1);

/**
 * Returns $key's value, or null if the origin has none. Of all the callers that miss it, in any
 * process, one runs $load.
 *
 * @param callable(): ?string $load returns null for "doesn't exist", and throws if the origin fails
 * @param float $timeout seconds to wait for another caller's load
 */
function getOrLoad(Redis $redis, string $key, callable $load, float $timeout = 5.0): ?string
{
    $deadline = hrtime(true) / 1e6 + $timeout * 1e3;
    $msLeft = fn (): int => max(0, (int) ($deadline - hrtime(true) / 1e6));
    do {
        // A PHP worker has its connection to itself, so it may block, for less than the read timeout.
        $wait = min($msLeft(), 1000) . 'ms';
        [$state, $value, $token, $ms] = call($redis, 'CACHE.GETLOCK', $key, 'LEASE', '10s', 'WAIT', $wait, 'AUTORELEASE');
        $servable = $state === 'hit' || $state === 'stale';

        if (is_string($token)) { // Whoever gets a token loads, whatever the state.
            try {
                $loaded = $load();
            } catch (Throwable $error) {
                settle($redis, $key, $token, 'CACHE.RELEASE', $key, $token, 'BACKOFF', '2s');
                return $servable ? $value : throw $error;
            }
            if ($loaded === null) {
                settle($redis, $key, $token, 'CACHE.SETNULL', $key, '30s', 'TOKEN', $token);
            } else {
                settle($redis, $key, $token, 'CACHE.SETJ', $key, $loaded, '60s', 'STALE', '5m', 'TOKEN', $token);
            }
            return $loaded;
        }
        if ($servable) {
            return $value;
        }
        if ($state === 'null') {
            return null;
        }
        if ($state === 'failed') {
            throw new RuntimeException('the origin failed a moment ago');
        }
        usleep(min($ms, $msLeft()) * 1000); // "wait" or "busy": $ms says when to ask again.
    } while ($msLeft() > 0);
    throw new RuntimeException("timed out waiting for $key");
}

/** Tells the server how a load ended. A refused fill (0) needs nothing: the key changed meanwhile. */
function settle(Redis $redis, string $key, string $token, string ...$command): void
{
    try {
        call($redis, ...$command);
    } catch (RedisException $error) { // Out of memory, say.
        error_log("$key was not cached: {$error->getMessage()}");
        try {
            call($redis, 'CACHE.RELEASE', $key, $token);
        } catch (RedisException) {
            // The connection is gone, and AUTORELEASE has ended the lease.
        }
    }
}

/** phpredis throws for some error replies and returns false for others. */
function call(Redis $redis, string ...$command): array|int
{
    $reply = $redis->rawCommand(...$command);
    return $reply === false ? throw new RedisException((string) $redis->getLastError()) : $reply;
}

if ($argc !== 4) {
    fwrite(STDERR, "usage: recipe.php HOST:PORT KEY COMMAND\n");
    exit(1);
}
[$host, $port] = explode(':', $argv[1]);
$redis = new Redis();
$redis->connect($host, (int) $port, 5.0, null, 0, 5.0);
$redis->setOption(Redis::OPT_REPLY_LITERAL, true); // Without it every state reads as `true`.

echo getOrLoad($redis, $argv[2], function () use ($argv): ?string {
    $process = popen($argv[3], 'r');
    $output = stream_get_contents($process);
    $status = pclose($process);
    if ($status !== 0) {
        throw new RuntimeException("exit status $status");
    }
    return $output === '' ? null : $output;
}) ?? "(not found)\n";
