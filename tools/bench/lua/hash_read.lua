-- A fenced lease over a hash, with a stale window. It answers as CACHE.GETLOCK does.
-- ARGV: the caller's token. Fields: v value, s stale window, t token, l the lease's end.
-- The token lives in the key itself, so that DEL voids it.
local key, lease, grace = KEYS[1], 10000, 60000
local entry = redis.call('HMGET', key, 'v', 's', 'l')
local value, left = entry[1]
if value then
  left = redis.call('PTTL', key)
  local fresh = left - entry[2]
  if fresh > 0 then return {'hit', value, false, fresh} end
end
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
if entry[3] and tonumber(entry[3]) > now then
  if value then return {'stale', value, false, left} end
  return {'wait', false, false, 50}
end
redis.call('HSET', key, 't', ARGV[1], 'l', string.format('%d', now + lease))
if value then return {'stale', value, ARGV[1], left} end
redis.call('PEXPIRE', key, string.format('%d', lease + grace))
return {'miss', false, ARGV[1], lease}
