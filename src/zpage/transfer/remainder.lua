#!lua flags=no-writes
-- Reads what records hold besides the schema's fields: other fields, and lifetimes.
--
-- Keys and arguments: see rows/partition.lua.
--   ids       the records' id keys
--   names     the fields to leave out. So is an id that only repeats the key.
--
-- Result: MessagePack with a row for each of the first ids, and for at least one. A row is false when the record is
-- gone, or else {its TTL or false, the other fields as {name, value}, the fields' TTLs as {name, TTL}}.
-- TTLs are in milliseconds.

local keys = require("rows.keys")
local partition = require("rows.partition")
local records = require("storage.records")
local script = require("rows.script")

local is_known, id_name = {}, partition.digested[1]
for _, name in ipairs(partition.request.names) do
  is_known[name] = name ~= id_name
end

local function remainder(id)
  local id_text = keys.id_text(id)
  local key = partition.prefix .. id_text
  local others, ttls_ms = records.others(key, is_known)
  for i, other in ipairs(others) do
    if other[1] == id_name and other[2] == id_text then
      table.remove(others, i)
      break
    end
  end
  local ttl_ms = redis.call("PTTL", key)
  return (ttl_ms > 0 or ttl_ms == -1) and { ttl_ms > 0 and ttl_ms, others, ttls_ms }
end

return partition.run(function(request)
  local rows = {}
  repeat
    rows[#rows + 1] = remainder(request.ids[#rows + 1])
  until #rows == #request.ids or not script.has_time()
  return cmsgpack.pack(rows)
end)
