-- What a search needs of one partition, all at one instant (see snapshot.py).
--
-- Keys and arguments: see rows/partition.lua.
--   filter    see query/filter/find.lua
--   indexes   a list of {position, the stamp of the client's copy of the pending texts, segments}. By name, each
--             segment is {the stamp of the client's copy of its live rows, pairs of fields of its hash}. Of each pair,
--             the client expects to need the first that exists.
--   shows_holes   whether a filter that allows every row gives a bitmap too, if some rows are free
--   swept     see storage/lifetimes.lua
--
-- Result: {state.revision, state.extent, state.rows, the filter's rows, the rows that are not over, indexes}. Those
-- rows are bitmaps, or false for all. Each index is {manifest, pending, segments}:
--   pending    false for none, {} if the client has them, or {their stamp, the first of their texts (see
--              segments/texts.lua), a bitmap of all if there are more}
--   segments   for each: {its stretch of live rows, a value for each of the first of those pairs}. The rows are false
--              if all are live, or the client has them.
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
  while 2 * #values < #fields and spare_bytes > 0 do
    local at = 2 * #values
    local value = redis.call("HGET", key, fields[at + 1]) or redis.call("HGET", key, fields[at + 2])
    values[#values + 1], spare_bytes = value, spare_bytes - 200 - #(value or "")
  end
  return values
end

local function read_index(position, pending_stamp, expected)
  local index, segments = manifest.open(position), {}
  local state = index.state
  for i, segment in ipairs(state.segments) do
    local live_stamp, fields = unpack(expected[segment.name] or { 0, {} })
    local live = segment.live < segment.initial and segment.live_stamp ~= live_stamp and index:live_rows(segment)
    segments[i] = { live, values_of(index:terms_key(segment), fields) }
  end
  local pending = state.pending > 0 and {}
  if pending and state.pending_stamp ~= pending_stamp then
    partition.expect(index.pending_key)
    local texts = require("indexes.segments.texts").read(position, index.pending_key, 0)
    pending = { state.pending_stamp or 0, texts, texts[3] and redis.call("GET", index.pending_key) }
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
  return { state.revision, state.extent, state.rows, matches, living, indexes }
end)
