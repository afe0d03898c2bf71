-- The fill for string_read.lua. ARGV: token, the value behind its 'v', lifetime in ms (the caller adds jitter).
if redis.call('GET', KEYS[1]) ~= 'l' .. ARGV[1] then return 0 end
redis.call('SET', KEYS[1], ARGV[2], 'PX', ARGV[3])
return tonumber(ARGV[3])
