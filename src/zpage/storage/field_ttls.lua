-- The TTLs that single fields of a hash can have, from Redis 7.4 and Valkey 9.

local field_ttls = {}

-- Valkey reports itself as Redis 7.2.
field_ttls.exist = redis.REDIS_VERSION_NUM >= 0x070400 or (redis.VALKEY_VERSION_NUM or 0) >= 0x090000

local MOST_FIELDS = 1000

-- The fields among `names` that have a TTL, as a list of {name, what `command` says of it}.
function field_ttls.read(command, key, names)
  local found = {}
  for first = 1, field_ttls.exist and #names or 0, MOST_FIELDS do
    local last = math.min(first + MOST_FIELDS - 1, #names)
    for i, time in ipairs(redis.call(command, key, "FIELDS", last - first + 1, unpack(names, first, last))) do
      if time >= 0 then
        found[#found + 1] = { names[first + i - 1], time }
      end
    end
  end
  return found
end

function field_ttls.write(command, key, times)
  for _, time in ipairs(times) do
    redis.call(command, key, time[2], "FIELDS", 1, time[1])
  end
end

-- The milliseconds until the last field expires, which deletes the hash. False if any field has no TTL.
function field_ttls.of_hash(ttls_ms, field_count)
  local longest = 0
  for _, ttl in ipairs(ttls_ms) do
    longest = math.max(longest, ttl[2])
  end
  return field_count > 0 and #ttls_ms == field_count and longest
end

return field_ttls
