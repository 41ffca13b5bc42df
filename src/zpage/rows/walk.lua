-- Goes through a set's rows in the order of their numbers, as far as one script gets.
--
-- Calls `visit(row, entry)` for those from the row `from` on, and for at least one. Returns where to go on from,
-- or false at the end. `visit` returns true when time ran out within its row, which then comes again.

local bitmap = require("rows.bitmap")
local entries = require("rows.entries")
local rowset = require("rows.rowset")
local script = require("rows.script")

local ROWS_AT_ONCE = 200

return function(set, from, visit)
  while set.count ~= 0 and from do
    local rows
    rows, from = bitmap.rows(rowset.key(set), from, ROWS_AT_ONCE)
    for i, row in ipairs(rows) do
      if visit(row, entries.get(row)) then
        return row
      elseif not script.has_time() then
        return rows[i + 1] or from or false
      end
    end
  end
  return false
end
