#!lua flags=no-writes,allow-stale
-- Hands `INFO cacheshield` to redis_exporter, which drops module fields that it doesn't know:
--
--   redis_exporter -script exporter.lua
--
-- The exporter can only publish `redis_script_values{key="..."}`, so each key spells out a series as
-- `name` or `name;label=value`, and the relabelling in prometheus.yml turns it into that series.
-- The flags above keep the script running on replicas, under a write pause and when memory is full.

local gauges = {
  leases = true, waiters = true, inboxes = true, holds = true, tracked_keys = true, negative_entries = true, limits = true,
  tag_memory = true, copied_keys = true, copy_memory = true,
}
local series = {}

local function add(name, value)
  series[#series + 1] = 'cacheshield_' .. name
  series[#series + 1] = tostring(value)
end

for field, value in string.gmatch(redis.call('INFO', 'cacheshield'), 'cacheshield_([%w_]+):([^\r\n]*)') do
  local state = string.match(field, '^reads_(.+)$')
  local bound = string.match(field, '^load_ms_le_(.+)$')
  -- Names are percent-encoded, so they hold no separator and are valid label values.
  local limit, running, refused, queued, waits, wait_ms =
    string.match(value, '^name=([^,]*),running=(%d+),refused=(%d+),queued=(%d+),waits=(%d+),wait_ms=(%d+)')

  if state then
    add('reads_total;state=' .. state, value)
  elseif bound == 'inf' then
    add('load_seconds_bucket;le=+Inf', value)
    add('load_seconds_count', value)
  elseif bound then
    add('load_seconds_bucket;le=' .. bound / 1000, value)
  elseif field == 'load_ms_sum' then
    add('load_seconds_sum', value / 1000)
  elseif field == 'origin_ms_saved' then
    add('origin_saved_seconds_total', value / 1000)
  elseif limit then
    add('named_limit_waits_total;limit=' .. limit, waits)
    add('named_limit_wait_seconds_total;limit=' .. limit, wait_ms / 1000)
    add('named_limit_running;limit=' .. limit, running)
    add('named_limit_queued;limit=' .. limit, queued)
    add('named_limit_refused_total;limit=' .. limit, refused)
  elseif gauges[field] then
    add(field, value)
  elseif tonumber(value) then
    add(field .. '_total', value)
  end
end

add('primary', string.find(redis.call('INFO', 'replication'), 'role:master', 1, true) and 1 or 0)

return series
