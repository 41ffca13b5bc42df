#!lua flags=allow-oom
-- Tells a partition which version of the schema is current. Harmless to repeat, and never goes back.
--
-- KEYS, ARGV[1]: see rows/partition.lua.
-- ARGV[2], in MessagePack:
--   format       the version of the stored format
--   generation   which build of the index the keys belong to. A later one starts empty.
--   may_create   whether a missing state is expected, and not a loss
--   only_checks  in place of all those: whether only to check the user's ACL, before the catalog is changed
--   needs        with `only_checks`, optional: the bytes that a migration will add to the server
--
-- Replies {"ok", rows}, {"damaged", key}, or {"denied", commands} when the user could start a write but not
-- finish it. With `needs`, the result is how many bytes the server lacks.

local partition = require("rows.partition")

local request = partition.request

local WRITING_COMMANDS = {
  "APPEND K v", "BITFIELD K", "BITFIELD_RO K", "BITOP AND K K", "BITPOS K 1", "COPY K K", "DEL K", "EXISTS K",
  "GETBIT K 0", "GETRANGE K 0 0", "HDEL K f", "HGET K f", "HLEN K", "HMGET K f", "LPOP K", "PERSIST K",
  "PEXPIREAT K 0", "PEXPIRETIME K", "RENAME K K", "RPUSH K v", "SADD K v", "SET K v", "SETRANGE K 0 v", "STRLEN K",
  "TIME", "TYPE K", "UNLINK K", "XADD K * f v", "ZADD K 0 m", "ZCARD K", "ZLEXCOUNT K - +", "ZRANGE K 0 0", "ZREM K m",
  "ZREMRANGEBYRANK K 0 0",
}

-- A script is not rolled back, so a command that the ACL denies half way would tear the index.
local function denied_commands()
  local denied = {}
  local is_writer = redis.acl_check_cmd("HSET", partition.prefix .. "0", "f", "v")
    or request.only_checks and redis.acl_check_cmd("HSET", "zpage:catalog", "f", "v")
  for _, command in ipairs(is_writer and WRITING_COMMANDS or {}) do
    local words = {}
    for word in string.gmatch(command, "%S+") do
      words[#words + 1] = word == "K" and partition.key("live") or word
    end
    if not redis.acl_check_cmd(unpack(words)) then
      denied[#denied + 1] = words[1]
    end
  end
  return table.concat(denied, ", ")
end

local denied = denied_commands()
if denied ~= "" then
  return { "denied", denied }
elseif request.only_checks then
  return { "ok", request.needs and select(2, require("rows.headroom")(0.05, request.needs)) or 0 }
end

local stored = redis.call("GET", KEYS[1])
local state = stored and cmsgpack.unpack(stored)
if not state and not request.may_create then
  return { "damaged", KEYS[1] }
elseif state and state.version >= partition.version then
  return { "ok", state.rows }
elseif not state or state.generation < request.generation then
  local last_id = state and state.last_id or "0"
  state = { rows = 0, extent = 0, holes = 0, first_hole = 0, width = 0, evicted = "0", last_id = last_id }
  state.sizes, state.leaves, state.codes = {}, {}, {}
end

state.format, state.generation, state.version = request.format, request.generation, partition.version
for position, kind in ipairs(partition.kinds) do
  state.sizes[position] = kind and state.sizes[position] or 0
  state.leaves[position] = kind and state.leaves[position] or 1
  state.codes[position] = kind and state.codes[position] or 0
end
partition.state = state
if not state.revision then -- it is new, or it is in format 2, which had these counts and this lease in place of a log
  state.writes, state.reused_at, state.recoded = nil, nil, nil
  redis.call("DEL", partition.home .. "follower")
  require("rows.log").append({})
end
partition.save()
return { "ok", state.rows }
