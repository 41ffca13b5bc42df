#!lua flags=allow-oom
-- One step of counting the matches by the value of a field, which is what facets, sums and averages need.
--
-- Keys and arguments: see rows/partition.lua.
--   filter      see query/filter/find.lua
--   position    the field's index
--   key_bytes   optional: the length of all its sort keys, or 0 if they are whole numbers'
--   has_lists   whether a row may have many values
--   least       optional: a value with a lower count may be left out
--   cursor      what the last step returned, or false
--   swept       see storage/lifetimes.lua
--
-- Result: {cursor or false, MessagePack of `singles`, MessagePack of `counts`}. `singles` lists a key once for
-- each match. `counts` maps a key to its whole count, and a later step may give the same key again.
-- Failures: {"too_long"}, {"evicted", count}.

local bitmap = require("rows.bitmap")
local entries = require("rows.entries")
local filter = require("query.filter.find")
local lifetimes = require("storage.lifetimes")
local partition = require("rows.partition")
local parts = require("rows.parts")
local rowset = require("rows.rowset")
local script = require("rows.script")

local request = partition.request
local position = request.position

local ENTRY_US = 1.3
local CHUNK = 4 * partition.leaf_size

-- A way is a function of (matches, where it stopped, singles, counts). It adds a little to the last two, and returns
-- where to go on from, or nil at the end. The kind of index has more, and estimates what they cost.
local own = require("indexes." .. partition.kinds[position] .. ".count")
local ways = own.ways

-- Reads each match's entry, as far as the field's part: best for few matches.
function ways.entries(matches, from, singles)
  local rows
  local has_lists = request.has_lists
  if not from and rowset.is_listed(matches) and matches.count <= (has_lists and 1 or 4) * CHUNK then
    rows = rowset.rows(matches)
    table.sort(rows) -- so that the next step can go on from one of them
  else
    rows, from = bitmap.rows(rowset.key(matches), from or 0, CHUNK)
  end
  local stored, size, bytes = entries.packed(rows), #singles, 0
  for i = 1, #rows do
    local part = entries.packed_part(stored[i], rows[i], position)
    bytes = bytes + #stored[i]
    if type(part) == "table" or part and #part > entries.LONG_BYTES then
      local terms = parts.keys(part)
      size = #script.extend(singles, terms)
      script.spend(0.3 * #terms)
      if i < #rows and not script.has_time() then
        return rows[i + 1]
      end
    elseif part then
      size = size + 1
      singles[size] = part
    end
  end
  script.spend(bytes / 300)
  return from
end

local function cheapest_way(matches)
  local costs, best = { entries = ENTRY_US * rowset.count(matches) }, "entries"
  own.estimate(matches, costs)
  for way, us in pairs(costs) do
    best = us < costs[best] and way or best
  end
  return best
end

return partition.read(function()
  local matches, singles, counts, way, at = lifetimes.living(filter.rows(request.filter)), {}, {}, nil, nil
  if rowset.count(matches) > 0 then
    if request.cursor then
      way, at = cmsgpack.unpack(request.cursor)
    end
    way = way or cheapest_way(matches)
    script.allot(0.8)
    repeat
      at = ways[way](matches, at, singles, counts)
    until not (at and script.has_time())
  end
  return { at and cmsgpack.pack(way, at) or false, cmsgpack.pack(singles), cmsgpack.pack(counts) }
end)
