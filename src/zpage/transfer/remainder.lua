#!lua flags=no-writes
-- Reads what records' hashes hold besides the schema's fields: other fields, and lifetimes.
--
-- Keys and arguments: see rows/partition.lua.
--   ids     the records' id keys
--   names   the fields to leave out. So is an `id` that only repeats the key.
--
-- Result: MessagePack with a row for each of the first ids, and for at least one. A row is false when the hash is
-- gone, or else {its TTL or false, the other fields as {name, value}, the fields' TTLs as {name, TTL}}.
-- TTLs are in milliseconds.

local field_ttls = require("storage.field_ttls")
local keys = require("rows.keys")
local partition = require("rows.partition")
local script = require("rows.script")

local is_known = {}
for _, name in ipairs(partition.request.names) do
  is_known[name] = name ~= "id"
end

local function remainder(id)
  local id_text = keys.id_text(id)
  local key = partition.prefix .. id_text
  local names, others, has_id = redis.call("HKEYS", key), {}, false
  script.spend(4 + 0.3 * #names)
  for _, name in ipairs(names) do
    local value = not is_known[name] and redis.call("HGET", key, name)
    has_id = has_id or name == "id"
    if value and not (name == "id" and value == id_text) then
      others[#others + 1] = { name, value }
      script.spend(2 + (#name + #value) / 150)
    end
  end
  local ttl_ms, ttls_ms = redis.call("PTTL", key), field_ttls.read("HPTTL", key, names)
  local last_ms = not has_id and field_ttls.of_hash(ttls_ms, #names)
  if last_ms then -- the id field that a copy adds must expire with the others
    ttls_ms[#ttls_ms + 1] = { "id", last_ms }
  end
  return (ttl_ms > 0 or ttl_ms == -1) and { ttl_ms > 0 and ttl_ms, others, ttls_ms }
end

return partition.run(function(request)
  local rows = {}
  repeat
    rows[#rows + 1] = remainder(request.ids[#rows + 1])
  until #rows == #request.ids or not script.has_time()
  return cmsgpack.pack(rows)
end)
