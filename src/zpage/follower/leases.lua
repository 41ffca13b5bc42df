#!lua flags=allow-oom
-- Reads the leases of all collections, after replacing some if nobody else has changed those. Harmless to repeat.
--
-- A process shows that it is alive by subscribing to the channel of its token. That writes nothing, so an idle server
-- takes no snapshots for it, and it ends at once when the process is killed. One that cannot subscribe renews a key.
--
-- KEYS[1]  the leases: a hash from a collection's name to JSON (see Lease in leases.py)
-- KEYS[2]  the catalog
-- ARGV[1]  MessagePack:
--   changes   a list of {name, the lease that was read or "", the new one}. All are made, or none.
--   renews    optional: the token whose key to renew
--   digest    that of the leases which the caller has
--   tokens    the tokens to look for
--   names     the collections whose schemas to give a digest of, which is how an idle follower learns of a change
--
-- Reply: the fields of LeaseReply in leases.py, in MessagePack.

local LEASES, CATALOG, request = KEYS[1], KEYS[2], cmsgpack.unpack(ARGV[1])
local LIFETIME_MS, RENEWAL_MS = 2000, 1600

local function may(...)
  local is_known, is_allowed = pcall(redis.acl_check_cmd, ...)
  return is_known and is_allowed and true or false
end

local function key_of(token)
  return LEASES .. ":" .. token
end

local function is_alive(token)
  local channel = "zpage:follower:" .. token
  local is_subscribed = may("PUBSUB", "NUMSUB", channel) and (redis.pcall("PUBSUB", "NUMSUB", channel)[2] or 0) > 0
  return is_subscribed or redis.call("EXISTS", key_of(token)) == 1
end

local function is_current(change)
  if redis.call("HEXISTS", CATALOG, change[1]) == 0 then
    redis.call("HDEL", LEASES, change[1]) -- in case the catalog was changed by hand
    return false
  end
  return (redis.call("HGET", LEASES, change[1]) or "") == change[2]
end

local function those(list, test)
  local found = {}
  for _, item in ipairs(list) do
    found[#found + 1] = test(item) and item or nil
  end
  return found
end

if not may("HSET", LEASES, "", "") then
  return redis.error_reply("NOPERM This user may not write the leases.")
end

local alive = those(request.tokens, is_alive) -- before the renewal, so that the caller learns if that came too late
local is_applied, writes = #those(request.changes, is_current) == #request.changes, 0
for _, change in ipairs(is_applied and request.changes or {}) do
  redis.call("HSET", LEASES, change[1], change[3])
  writes = writes + 1
end
if request.renews and redis.call("PTTL", key_of(request.renews)) < RENEWAL_MS then
  redis.call("SET", key_of(request.renews), "", "PX", LIFETIME_MS)
  writes = writes + 1
end

local schemas = require("rows.script").call("HMGET", CATALOG, request.names)
for at, text in ipairs(schemas) do
  schemas[at] = text and redis.sha1hex(text)
end

local stored = redis.call("HGETALL", LEASES)
local digest = redis.sha1hex(table.concat(stored, "\n"))
return cmsgpack.pack({
  is_applied,
  writes,
  digest,
  digest ~= request.digest and stored,
  alive,
  schemas,
  may("CLIENT", "TRACKING", "ON") and may("XREAD", "STREAMS", LEASES, "$"),
  may("SUBSCRIBE", "zpage:follower:0") and may("UNSUBSCRIBE") and may("PUBSUB", "NUMSUB"),
  may("CLIENT", "LIST") and may("CLIENT", "KILL", "ID", "0"),
})
