#!lua
-- One step of writing defaults into the records that lack those fields. Harmless to repeat.
--
-- Keys and arguments: see rows/partition.lua.
--   defaults   {field = text}
--   from       the row to go on from
--
-- Result: the next `from`, or false.

local entries = require("rows.entries")
local hashes = require("storage.hashes")
local partition = require("rows.partition")
local rowset = require("rows.rowset")
local script = require("rows.script")
local walk = require("rows.walk")

return partition.run(function(request)
  return walk(rowset.everything(), request.from, function(_, entry)
    local key = hashes.key(entry[entries.ID])
    for name, text in pairs(redis.call("TYPE", key).ok == "hash" and request.defaults or {}) do
      redis.call("HSETNX", key, name, text)
      script.spend(3 + #text / 200)
    end
  end)
end)
