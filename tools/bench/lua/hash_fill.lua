-- The fill for hash_read.lua. ARGV: token, value, lifetime and stale window in ms (the caller adds jitter).
local key = KEYS[1]
if redis.call('HGET', key, 't') ~= ARGV[1] then return 0 end
redis.call('HSET', key, 'v', ARGV[2], 's', ARGV[4])
redis.call('HDEL', key, 't', 'l')
redis.call('PEXPIRE', key, ARGV[3])
return ARGV[3] - ARGV[4]
