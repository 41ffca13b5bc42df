-- Goes through a set's rows, lowest first, until the script's budget ends.
--
-- Calls `visit(row, entry)` for each, starting at `from`, and at least once. Returns the next `from`, or false at the
-- end. `visit` returns true if it ran out of time, and the next step then starts with the same row.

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
