-- Takes one step of each of the request's `reads`, in whichever way is cheapest for it. A read has:
--
--   positions   the indexes whose parts it wants
--   row_bytes   the width of their cells together, if all have a column
--   has_lists   whether a part may be a list
--   way         optional: the way to take
--   from        the first row to look at
--   rows        optional: the only rows to look at, in order
--   span        how many rows a bitmap should cover
--   by_value    whether its one index may be read in its own order (see the index's count.lua). That goes by:
--     key_bytes   optional: the length of all its sort keys, or 0 if they are whole numbers'
--     least       optional: a value with a lower count may be left out
--     at          where the last step stopped
--
-- Returns a function of the matches. Its result is {state.writes, state.recoded, bitmap, an answer for each read}.
-- An answer is {way, where to go on from or false, what was read}, and the way is one of:
--
--   "none"      nothing matches
--   "later"     the budget ended before this read
--   "spoilt"    it went by value, and now each row has to be tested, so it must start over
--   "columns"   nothing. The client fetches the blocks in which `bitmap`, which starts at `from`, has matches.
--   "entries"   MessagePack: the parts for each position
--   any other   MessagePack: a list with a key for each match, then a map from key to count. A later step may give
--               a key's whole count again.

local entries = require("rows.entries")
local partition = require("rows.partition")
local rowset = require("rows.rowset")
local script = require("rows.script")

local request, select, decode_first = partition.request, select, cmsgpack.unpack_limit

local ENTRY_US, CODE_US, BYTES_PER_US = 1.3, 0.4, 1000
local CHUNK = 4 * partition.leaf_size

-- Matches that were worked out beforehand name rows, and a row may have gone to another record since.
local function must_recheck()
  local filter, state = request.filter, partition.state
  return filter.op == "known" and filter.writes ~= state.writes and filter.writes <= (state.reused_at or -1)
end

local function put_in_order(rows)
  for i = 2, #rows do
    if rows[i] < rows[i - 1] then
      script.spend(0.5 * #rows)
      return table.sort(rows)
    end
  end
end

-- Some of the matches from a row on, in order, and the row to go on from.
local function next_rows(matches, read, from)
  if not (read.rows or rowset.is_listed(matches)) then
    return require("rows.bitmap").rows(rowset.key(matches), from, CHUNK)
  end
  if not read.listed then
    read.listed = read.rows and require("rows.algebra").pick(read.rows, matches, 1) or rowset.rows(matches)
    read.place = 1
    put_in_order(read.listed)
  end
  local listed = read.listed
  while (listed[read.place] or from) < from do
    read.place = read.place + 1
  end
  return { unpack(listed, read.place, math.min(#listed, read.place + CHUNK - 1)) }, listed[read.place + CHUNK]
end

-- Appends the rows' parts to the lists in `found`. If the budget ends first, returns how many rows it did.
local function add_parts(read, rows, found)
  local positions, stored, size, bytes = read.positions, entries.packed(rows), #found[1], 0
  local last = math.max(unpack(positions))
  for i = 1, #rows do
    local packed, is_long = stored[i], false
    local entry = positions[2] and { decode_first(packed, last) } -- one part is quicker to get without a table
    for column = 1, #positions do
      local position = positions[column]
      local part = entry and entry[position + 1] or not entry and select(position + 1, decode_first(packed, last))
      if part == true then
        part, is_long = entries.packed_part(packed, rows[i], position), true
        local is_list = read.has_lists and string.byte(part) == 255
        part = is_list and require("rows.parts").keys(part) or part
      end
      found[column][size + i] = part or false
      if read.has_lists and type(part) == "table" then
        is_long = true
        script.spend(0.3 * #part)
      end
    end
    bytes = bytes + #packed
    if is_long and i < #rows and not script.has_time() then
      return i
    end
  end
  script.spend(bytes / 300 + 0.5 * #rows * #positions)
end

local function read_entries(matches, read)
  local found, from = {}, read.from
  for column = 1, #read.positions do
    found[column] = {}
  end
  repeat
    local rows
    rows, from = next_rows(matches, read, from)
    if rows[1] and must_recheck() then
      local kept, seen = require("query.filter.test").sift(rows, request.filter, "stop")
      rows, from = kept, rows[seen + 1] or from
    end
    local done = add_parts(read, rows, found)
    from = done and rows[done + 1] or from
  until not (from and script.has_time())
  return { "entries", from or false, cmsgpack.pack(found) }
end

local function own_ways(read)
  return require("indexes." .. partition.kinds[read.positions[1]] .. ".count")
end

local function read_by_value(matches, read, way)
  local step, keys, counts, at = own_ways(read).ways[way], {}, {}, read.at and cmsgpack.unpack(read.at)
  repeat
    at = step(matches, read, at, keys, counts)
  until not (at and script.has_time())
  return { way, at and cmsgpack.pack(at) or false, cmsgpack.pack({ keys, counts }) }
end

local function cheapest_way(matches, read)
  local count, best = rowset.count(matches), "entries"
  local costs = { entries = ENTRY_US * count * (1 + #read.positions) / 2 }
  if read.row_bytes then
    local rows = math.min(partition.state.extent, count * partition.block_rows)
    costs.columns = partition.leaf_size + (1 + read.row_bytes) * rows / BYTES_PER_US
    for _, position in ipairs(read.positions) do
      costs.columns = costs.columns + CODE_US * partition.state.codes[position]
    end
  end
  if read.by_value then
    own_ways(read).estimate(matches, read, costs)
  end
  for way, us in pairs(costs) do
    best = us < costs[best] and way or best
  end
  return best
end

return function(matches)
  local answers, bitmap, state = {}, false, partition.state
  script.allot(0.8)
  for i, read in ipairs(request.reads) do
    local way = rowset.count(matches) == 0 and "none"
      or i > 1 and not script.has_time() and "later"
      or must_recheck() and (read.at and "spoilt" or "entries")
      or read.way
      or cheapest_way(matches, read)
    if way == "none" or way == "later" or way == "spoilt" then
      answers[i] = { way, false, false }
    elseif way == "columns" then -- reads that share a step begin at the same row
      local to = read.from + read.span
      bitmap = bitmap or redis.call("GETRANGE", rowset.key(matches), read.from / 8, to / 8 - 1)
      answers[i] = { way, to < state.extent and to, false }
    else
      answers[i] = way == "entries" and read_entries(matches, read) or read_by_value(matches, read, way)
    end
  end
  return { state.writes, state.recoded, bitmap, answers }
end
