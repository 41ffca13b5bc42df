-- Reads the parts of the rows that may be within a measure's reach, and says which rows match a filter.
--
-- Keys and arguments: see rows/partition.lua.
--   kind, position, reach   the index, and what its measure.lua is to find
--   filter     see query/filter/find.lua. A later step has none, and has `from`: what the step before returned.
--   counts     whether to count the matches
--   lists      whether to send the matches even if the records have been picked by them
--   swept      see storage/lifetimes.lua
--
-- Result: {runs of records (a row in 4 bytes, then its part); the next `from` or false; state.revision; the count; the
-- matches, as a bitmap or a list, or false if every record is one; whether the records are those of every match; how
-- many rows the index has}.
-- Failures: {"too_long"}, {"evicted", mark}.

local entries = require("rows.entries")
local partition = require("rows.partition")
local rowset = require("rows.rowset")

local function from_entries(rows, position)
  local records = {}
  for i, packed in ipairs(entries.packed(rows)) do
    local part = entries.packed_part(packed, rows[i], position)
    records[#records + 1] = part and struct.pack("<I4", rows[i]) .. part or nil
  end
  return { table.concat(records) }
end

-- The records of the matches alone, if that is less work than sending a bitmap.
local function picked(runs, width, matches)
  local size = 0
  for i = 1, #runs do
    size = size + #runs[i]
  end
  if size / width > math.min(partition.leaf_size / 4 + partition.state.width / 250, 10000) then
    return nil
  end
  local all, rows, places = table.concat(runs), {}, {}
  for i = 1, size / width do
    rows[i], places[i] = struct.unpack("<I4", all, (i - 1) * width + 1), i
  end
  local kept = require("rows.algebra").pick(rows, matches, 1, places)
  for at, i in ipairs(kept) do
    kept[at] = string.sub(all, (i - 1) * width + 1, i * width)
  end
  return { table.concat(kept) }
end

return partition.read(function(request)
  local measure, revision = require("indexes." .. request.kind .. ".measure"), partition.state.revision
  if not request.filter then
    local runs, _, from = measure(request.position, request.reach, request.from)
    return { runs, from or false, revision, 0, false, false, partition.state.sizes[request.position] }
  end
  local size = partition.state.sizes[request.position]
  local matches = require("storage.lifetimes").living(require("query.filter.find").rows(request.filter))
  local count = request.counts and rowset.count(matches) or matches.count
  if count and count <= 2 * rowset.few() then
    local rows = count > 0 and rowset.rows(matches) or {}
    return { from_entries(rows, request.position), false, revision, count, rows, true, size }
  end
  local runs, width, from = measure(request.position, request.reach)
  local theirs = not (from or request.lists) and (matches.is_everything and runs or picked(runs, width, matches))
  local bits = not theirs and redis.call("GET", rowset.key(matches))
  return { theirs or runs, from or false, revision, count or 0, bits, false, size }
end)
