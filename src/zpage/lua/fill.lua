#!lua
-- One step of writing defaults into the records that lack those fields. Harmless to repeat.
--
-- Keys and arguments: see index/partition.lua.
--   defaults   {field = text}
--   from       the slot to go on from
--
-- Result: the next `from`, or false.

local bitmap = require("index.bitmap")
local entries = require("index.entries")
local hashes = require("index.hashes")
local partition = require("index.partition")
local rows = require("index.rows")
local script = require("index.script")

return partition.run(function(request)
  if partition.state.rows == 0 then
    return false
  end
  local slots, from = bitmap.slots(rows.key(rows.everything()), request.from, 500)
  script.allot(1)
  for _, slot in ipairs(slots) do
    if not script.has_time() then
      return slot
    end
    local key = hashes.key(entries.get(slot)[entries.ID])
    for name, text in pairs(redis.call("TYPE", key).ok == "hash" and request.defaults or {}) do
      redis.call("HSETNX", key, name, text)
      script.spend(3 + #text / 200)
    end
  end
  return from or false
end)
