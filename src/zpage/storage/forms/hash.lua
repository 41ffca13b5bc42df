-- Records as hashes, with a field for each value. storage/records.lua has the contract.

local partition = require("rows.partition")
local script = require("rows.script")

local call, try, unpack, id_name = redis.call, redis.pcall, unpack, partition.digested[1]

local hash = {}

function hash.exists(key)
  local found = call("TYPE", key).ok
  return found == "hash" or found ~= "none" and script.fail("wrong_type", key, found)
end

function hash.peek(key, names)
  return try("HMGET", key, unpack(names))
end

function hash.read(key, names)
  local values = try("HMGET", key, unpack(names))
  if values.err then
    return not string.find(values.err, "WRONGTYPE", 1, true) and error(values) or nil
  end
  local size = 0
  for i = 1, #values do
    size = size + #(values[i] or "")
  end
  script.spend(3 + 0.3 * #names + size / 150) -- includes the digest that the caller works out next
  return (size > 0 or call("EXISTS", key) == 1) and values or nil
end

local written = {}

function hash.write(key, names, columns, at, exists, is_copy)
  local count = 0
  for i = 1, #names do
    local value = columns[i][at]
    if value then
      count = count + 2
      written[count - 1], written[count] = names[i], value
    end
  end
  if not exists then
    return call("HSET", key, unpack(written, 1, count))
  end
  -- HSET clears a field's own TTL. A copy brings its own.
  local field_ttls = require("storage.field_ttls")
  local deadlines = field_ttls.exist and not is_copy and field_ttls.read("HPEXPIRETIME", key, names)
  script.call("HSET", key, written, count)
  if deadlines then
    field_ttls.write("HPEXPIREAT", key, deadlines)
  end
  for i = 1, count < 2 * #names and #names or 0 do
    if not columns[i][at] then
      call("HDEL", key, names[i])
    end
  end
end

function hash.others(key, is_known)
  local field_ttls, names, others = require("storage.field_ttls"), call("HKEYS", key), {}
  script.spend(4 + 0.3 * #names)
  for _, name in ipairs(names) do
    local value = not is_known[name] and call("HGET", key, name)
    if value then
      others[#others + 1] = { name, value }
      script.spend(2 + (#name + #value) / 150)
    end
  end
  local ttls_ms = field_ttls.read("HPTTL", key, names)
  local last_ms = field_ttls.of_hash(ttls_ms, #names)
  if last_ms and not script.as_set(names)[id_name] then -- the id that a copy adds must expire with the others
    ttls_ms[#ttls_ms + 1] = { id_name, last_ms }
  end
  return others, ttls_ms
end

function hash.write_others(key, others, ttls_ms)
  script.call("HSET", key, others)
  require("storage.field_ttls").write("HPEXPIRE", key, ttls_ms)
end

function hash.move(key, old, new, id)
  local value = call("HGET", key, old)
  if value and new then
    local field_ttls = require("storage.field_ttls")
    local deadline = field_ttls.read("HPEXPIRETIME", key, { old })[1]
    call("HSET", key, new, value)
    field_ttls.write("HPEXPIREAT", key, { deadline and { new, deadline[2] } })
  elseif value and call("HLEN", key) == 1 then
    call("HSET", key, id_name, id)
  end
  script.spend(6 + #(value or "") / 100)
  return value and call("HDEL", key, old)
end

return hash
