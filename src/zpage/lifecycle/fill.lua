#!lua
-- One step of writing defaults into the records that lack those fields. Harmless to repeat.
--
-- Keys and arguments: see rows/partition.lua.
--   defaults   {field = text}
--   from       the row to go on from
--
-- Result: the next `from`, or false.
-- Failure: {"too_long_for_json", key}.

local entries = require("rows.entries")
local partition = require("rows.partition")
local records = require("storage.records")
local rowset = require("rows.rowset")
local script = require("rows.script")
local walk = require("rows.walk")

return partition.run(function(request)
  return walk(rowset.everything(), request.from, function(_, entry)
    local key = records.key(entry[entries.ID])
    for name, text in pairs(request.defaults) do
      local stored = records.read(key, { name })
      if stored and not stored[1] then
        if records.expect_room then
          records.expect_room(key, { name }, { { text } }, 1, true)
        end
        records.write(key, { name }, { { text } }, 1, true)
        script.spend(3 + #text / 200)
      end
    end
  end)
end)
