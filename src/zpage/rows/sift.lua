-- Tests rows one by one, by their entries.
--
-- Returns those for which `test(node, entry, row)` holds, and how many it looked at. `when_late` says what to do at
-- the end of the script's budget: "give up", "stop", or nil to go on.

local entries = require("rows.entries")
local script = require("rows.script")

return function(rows, test, node, when_late)
  local packed, decode, kept = entries.packed(rows), cmsgpack.unpack, {}
  script.spend(0.7 * #rows)
  for i = 1, #rows do
    if test(node, { decode(packed[i]) }, rows[i]) then
      kept[#kept + 1] = rows[i]
    end
    if when_late and i < #rows and not script.has_time() then
      return when_late == "stop" and kept or script.fail("too_long"), i
    end
  end
  return kept, #rows
end
