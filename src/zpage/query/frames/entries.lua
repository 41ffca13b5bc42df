-- Reads the entries of the rows that match a filter as they are stored, in the order of the rows' numbers.
--
-- Keys and arguments: see rows/partition.lua.
--   filter   see query/filter/find.lua
--   from     the row to go on from
--
-- Result: {the entries one after another, how many they are, the next `from` or false}.
-- Failures: {"too_long"}, {"evicted", mark}.

local bitmap = require("rows.bitmap")
local entries = require("rows.entries")
local filter = require("query.filter.find")
local lifetimes = require("storage.lifetimes")
local partition = require("rows.partition")
local rowset = require("rows.rowset")
local script = require("rows.script")

return partition.read(function(request)
  local matches = lifetimes.living(filter.rows(request.filter))
  local pieces, count = {}, 0
  local from = matches.count ~= 0 and request.from
  script.allot(1)
  while from and script.has_time() do
    local rows
    rows, from = bitmap.rows(rowset.key(matches), from, partition.leaf_size)
    pieces[#pieces + 1], count = table.concat(entries.packed(rows)), count + #rows
    script.spend(#pieces[#pieces] / 300)
  end
  return { table.concat(pieces), count, from or false }
end)
