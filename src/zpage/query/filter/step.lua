-- One step of working out a filter that is too long for a single script. The client keeps what it learns,
-- and gives it back as a "known" node, so nothing stays on the server between steps.
--
-- Keys and arguments: see rows/partition.lua.
--   filter   see query/filter/find.lua
--   from     where to go on from: 0, then what the last step returned
--
-- Result: {a bitmap of matches or false, the rows of more matches (4 bytes each), the next `from` or false,
-- state.revision, the rows that are no matches although they may be among those}.
-- Failure: {"too_long"} when the filter has to be split further.

local bitmap = require("rows.bitmap")
local filter = require("query.filter.find")
local packing = require("rows.packing")
local partition = require("rows.partition")
local rowset = require("rows.rowset")
local script = require("rows.script")
local test = require("query.filter.test")

local ROWS_AT_ONCE = 32

-- Checks the candidates from a row on, for as long as there is time.
local function sift(set, recheck, from)
  local key, matches = rowset.key(set), {}
  script.allot(0.8)
  while from and script.has_time() do
    local rows
    rows, from = bitmap.rows(key, from, ROWS_AT_ONCE)
    for first = 1, #rows, ROWS_AT_ONCE do
      local last = math.min(first + ROWS_AT_ONCE - 1, #rows)
      local kept, seen = test.sift({ unpack(rows, first, last) }, recheck, "stop")
      script.extend(matches, kept)
      if first + seen <= #rows and not script.has_time() then
        from = rows[first + seen]
        break
      end
    end
  end
  return false, packing.pack(matches), from or false
end

local function step(request)
  local node = request.filter
  local own_steps = node.kind and require("indexes." .. node.kind .. ".steps")
  if own_steps then
    return own_steps(node, request.from)
  end
  local set, recheck = filter.candidates(node)
  if recheck and set.count ~= 0 then
    return sift(set, recheck, request.from)
  elseif rowset.is_listed(set) then
    return false, packing.pack(rowset.rows(set)), false
  end
  return redis.call("GET", rowset.key(set)), "", false
end

return partition.read(function(request)
  local bits, rows, from, wrong = step(request)
  return { bits, rows, from, partition.state.revision, packing.pack(wrong or {}) }
end)
