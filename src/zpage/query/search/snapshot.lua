-- What a search needs of one partition, all at one instant (see snapshot.py).
--
-- Keys and arguments: see rows/partition.lua.
--   filter    see query/filter/find.lua
--   indexes   a list of {position, {the name of a segment = pairs of fields of its hash, from which the client
--             expects to need the first that exists}}
--   shows_holes   whether a filter that allows every row gives a bitmap too, if some rows are free
--   swept     see storage/lifetimes.lua
--
-- Result: {state.writes, state.extent, state.rows, the filter's rows, the rows that are not over, indexes}. Those
-- rows are bitmaps, or false for all. Each index is {manifest, pending, segments}:
--   pending    false, or {the first pending rows' texts (see segments/texts.lua), a bitmap of all if there are more}
--   segments   for each: {its stretch of live rows or false for all, a value for each of the first of those pairs}
-- Failures: {"too_long"}, {"evicted", count}.

local filter = require("query.filter.find")
local lifetimes = require("storage.lifetimes")
local manifest = require("indexes.segments.manifest")
local partition = require("rows.partition")
local rowset = require("rows.rowset")

local spare_bytes = 1000000

local function bitmap_of(set)
  return set.count == 0 and "" or redis.call("GET", rowset.key(set))
end

local function values_of(key, fields)
  local values = {}
  while fields and 2 * #values < #fields and spare_bytes > 0 do
    local at = 2 * #values
    local value = redis.call("HGET", key, fields[at + 1]) or redis.call("HGET", key, fields[at + 2])
    values[#values + 1], spare_bytes = value, spare_bytes - 200 - #(value or "")
  end
  return values
end

local function read_index(position, wanted)
  local index, segments, pending = manifest.open(position), {}, false
  for i, segment in ipairs(index.state.segments) do
    local live = segment.live < segment.initial and index:live_rows(segment)
    segments[i] = { live, values_of(index:terms_key(segment), wanted[segment.name]) }
  end
  if index.state.pending > 0 then
    partition.expect(index.pending_key)
    local texts = require("indexes.segments.texts").read(position, index.pending_key, 0)
    pending = { texts, texts[3] and redis.call("GET", index.pending_key) }
  end
  return { index:packed(), pending, segments }
end

return partition.read(function(request)
  local state, indexes = partition.state, {}
  local matches, living = filter.rows(request.filter), lifetimes.living(rowset.everything())
  matches = (not matches.is_everything or request.shows_holes and state.holes > 0) and bitmap_of(matches)
  living = not living.is_everything and bitmap_of(living)
  for i, asked in ipairs(request.indexes) do
    indexes[i] = read_index(unpack(asked))
  end
  return { state.writes, state.extent, state.rows, matches, living, indexes }
end)
