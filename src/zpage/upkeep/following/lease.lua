#!lua flags=allow-oom
-- Reads or writes the lease, which says who follows a collection and how far it has caught up. Harmless to repeat.
--
-- A follower shows that it is alive by subscribing to a channel for each of the next few seconds. That writes nothing,
-- so an idle server takes no snapshots for it, and it ends at once when the process is killed. A follower that cannot
-- subscribe renews a deadline instead.
--
-- Keys and arguments: see rows/partition.lua. It runs on the first partition.
--   token    who asks
--   rank     the asker's, if its user may track, and else 0. It displaces a follower of a lower rank.
--   lease    optional: what to store, if the lease is the asker's or, with `takes`, can be had (see lease.py)
--   counts   whether to read the server's count of changes
--
-- Result, in MessagePack: the fields of Answer in lease.py.

local partition = require("rows.partition")

local KEY = partition.home .. "follower"
local LIFETIME_MS, RENEWAL_MS = 800, 700

local function may(...)
  local is_known, is_allowed = pcall(redis.acl_check_cmd, ...)
  return is_known and is_allowed and true or false
end

local function is_subscribed(token, second)
  local channel = "zpage:follower:" .. token .. ":" .. second
  return may("PUBSUB", "NUMSUB", channel) and (redis.pcall("PUBSUB", "NUMSUB", channel)[2] or 0) > 0
end

-- The count starts again with each snapshot and each process, so it comes with a name for those.
local function count_changes()
  local text = may("INFO") and redis.pcall("INFO", "server", "persistence")
  if type(text) ~= "string" then
    return false
  end
  local run, saves = string.match(text, "run_id:(%w+)"), string.match(text, "rdb_saves:(%d+)")
  local count, saved_at = string.match(text, "since_last_save:(%d+).-rdb_last_save_time:(%d+)")
  return run and saves and count and { run .. ":" .. saves .. ":" .. saved_at, tonumber(count) } or false
end

return partition.run(function(request)
  local time, stored = redis.call("TIME"), redis.call("GET", KEY)
  local now_ms, lease = time[1] * 1000 + math.floor(time[2] / 1000), stored and cmsgpack.unpack(stored)
  local may_track = may("CLIENT", "TRACKING", "ON") and may("PING")
  local may_subscribe = may("SUBSCRIBE", "zpage:follower:0") and may("UNSUBSCRIBE")

  local status = "vacant"
  if lease and lease.token == request.token then
    status = "mine"
  elseif lease and lease.token and (now_ms < lease.until_ms or is_subscribed(lease.token, time[1])) then
    status = lease.rank < (may_track and request.rank or 0) and "outranked" or "taken"
  end
  if not may("SET", KEY, "") then
    status = "denied"
  end

  local count, new, has_written = request.counts and count_changes(), request.lease, false
  if new and (status == "mine" or request.takes and (status == "vacant" or status == "outranked")) then
    local needs_deadline = new.token and not is_subscribed(new.token, time[1])
    has_written = status ~= "mine" or needs_deadline and lease.until_ms < now_ms + RENEWAL_MS
    for name, value in pairs(new) do
      has_written = has_written or cmsgpack.pack(value) ~= cmsgpack.pack(lease[name])
    end
    if has_written then
      new.until_ms = needs_deadline and now_ms + LIFETIME_MS or 0
      redis.call("SET", KEY, cmsgpack.pack(new))
    end
    status = "mine"
  end
  local second, rows = tonumber(time[1]), partition.state.rows
  return cmsgpack.pack({ status, lease, second, may_track, may_subscribe, count, has_written, rows })
end)
