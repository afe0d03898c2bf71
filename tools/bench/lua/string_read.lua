-- The leanest fenced lease: two calls on every path, and no stale window. It answers as CACHE.GETLOCK does.
-- ARGV: the caller's token. The key holds 'v' and the value, or 'l' and a token, so DEL voids the token.
-- A lease lasts 10 s and its key 60 s more, so that a slow load still lands.
local key = KEYS[1]
local held = redis.call('GET', key)
if held then
  local left = redis.call('PTTL', key)
  if held:byte() == 118 then return {'hit', held:sub(2), false, left} end
  if left > 60000 then return {'wait', false, false, 50} end
end
redis.call('SET', key, 'l' .. ARGV[1], 'PX', '70000')
return {'miss', false, ARGV[1], 10000}
