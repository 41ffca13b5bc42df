#!lua flags=allow-oom
-- Replaces a collection's schema in the catalog, if nobody else has since it was read.
--
-- KEYS[1]  the catalog: a hash from collection name to its schema in JSON
-- KEYS[2]  the leases: see follower/leases.lua
-- ARGV     the name; the schema that was read, or ""; the new schema, or "" to remove it
--
-- Replies 1, or 0 if the schema has changed, or if a new collection's prefix overlaps that of another.

local catalog, leases = KEYS[1], KEYS[2]
local name, expected, wanted = ARGV[1], ARGV[2], ARGV[3]

local current = redis.call("HGET", catalog, name) or ""
if current == wanted then
  return 1
elseif current ~= expected then
  return 0
elseif wanted == "" then
  redis.call("HDEL", catalog, name)
  redis.call("HDEL", leases, name)
  return 1
end

if current == "" then
  local prefix, all = cjson.decode(wanted).prefix, redis.call("HGETALL", catalog)
  for i = 1, #all, 2 do
    local other = cjson.decode(all[i + 1]).prefix
    if string.sub(prefix, 1, #other) == string.sub(other, 1, #prefix) then
      return 0
    end
  end
end
redis.call("HSET", catalog, name, wanted)
return 1
