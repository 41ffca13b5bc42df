#!lua flags=no-writes
-- Reads fields of several hashes at one instant. It does what storage/read.lua does, but never opens the partition,
-- which would take longer than reading a few records. So, like a plain HMGET, it does not check the schema's version.
--
-- KEYS     those of rows/partition.lua, which keep the script in the records' hash slot
-- ARGV[1]  the fields' names, in MessagePack
-- ARGV[2]  and those after it: the records' keys
--
-- Result: for each of the first keys, and for at least one, the fields' texts, or false if there is no record.
-- Failure: {"wrong_type", key, type}.

local MOST_BYTES = 2 * 1024 * 1024 -- as in storage/records.lua

local names, rows, bytes = cmsgpack.unpack(ARGV[1]), {}, 0
for at = 2, #ARGV do
  local key, before = ARGV[at], bytes
  local values = redis.pcall("HMGET", key, unpack(names))
  if values.err then
    return string.find(values.err, "WRONGTYPE", 1, true) and { "wrong_type", key, redis.call("TYPE", key).ok } or values
  end
  for i = 1, #values do
    bytes = bytes + #(values[i] or "")
  end
  rows[at - 1] = (bytes > before or redis.call("EXISTS", key) == 1) and values
  if bytes >= MOST_BYTES then
    break
  end
end
return { "ok", rows }
