-- What a search needs of one partition, all at one instant (see snapshot.py).
--
-- Keys and arguments: see rows/partition.lua.
--   filter        see query/filter/find.lua
--   shows_holes   whether a filter that allows every row gives a bitmap too, if some rows are free
--   swept         see storage/lifetimes.lua
--   indexes       for each: {its position, and what the client keeps of it: a revision, pending_version, segments}.
--                 By its identity, each segment is {its count of live rows, pairs of fields of its hash}. Of each pair,
--                 the client expects to need the first that exists.
--
-- Result: {state.revision, state.extent, state.rows, the filter's rows, the rows that are not over, indexes}. Those
-- rows are bitmaps, or false for all. Each index is {manifest, pending, segments}:
--   pending    false for none, {} if the client has them, or {pending_version, the first of their texts (see
--              segments/manifest.lua), a bitmap of all if there are more}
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

-- The client's cache is trusted only if the log has its revision. A segment can only have lost rows since then, so an
-- equal count of live rows means that they are the same rows.
local function read_index(position, revision, pending_version, kept)
  local index, segments = manifest.open(position), {}
  local state, is_logged = index.state, revision and require("rows.log").has(revision)
  for i, segment in ipairs(state.segments) do
    local count, fields = unpack(kept[segment.name .. (segment.made_by or "")] or { 0, {} })
    local has_rows = segment.live == segment.initial or is_logged and segment.live == count
    segments[i] = { not has_rows and index:live_rows(segment), values_of(index:terms_key(segment), fields) }
  end
  local pending, version = state.pending > 0 and {}, state.pending_version or ""
  if pending and not (is_logged and pending_version == version) then
    partition.expect(index.pending_key)
    local texts = index:texts(index.pending_key, 0)
    pending = { version, texts, texts[3] and redis.call("GET", index.pending_key) }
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
