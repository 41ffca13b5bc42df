-- Reads a segmented index for a client that merges, verifies or searches it (see reading.py).
--
-- Keys and arguments: see rows/partition.lua.
--   position          the index
--   step "manifest"   the manifest
--        "rows"       the stretch of live rows that the segment `name` covers
--        "texts"      its live rows' texts from the row `start` on (see manifest.lua)
--        "values"     the first of `wanted`, which are fields of its hash and numbers of its bitmaps
--        "pending"    the texts of the bitmap `rows` from `start` on. They were pending when a search began, and may
--                     have been flushed or changed since.
--
-- Result: that, or false if the segment has been discarded.

local manifest = require("indexes.segments.manifest")
local partition = require("rows.partition")

local request = partition.request

local MOST_BYTES = 1000000

local steps = {}

function steps.rows(index, segment)
  return index:live_rows(segment)
end

function steps.texts(index, segment)
  return index:texts(index:rows_key(segment), request.start)
end

function steps.values(index, segment)
  local terms_key, values, bytes = index:terms_key(segment), {}, 0
  for i, wanted in ipairs(request.wanted) do
    if type(wanted) == "number" then
      local key = index:bitmap_key(segment, wanted)
      values[i] = redis.call("GET", key) or partition.damaged(key)
    else
      values[i] = redis.call("HGET", terms_key, wanted) or partition.damaged(terms_key)
    end
    bytes = bytes + #values[i]
    if bytes >= MOST_BYTES then
      break
    end
  end
  return values
end

return partition.read(function()
  local index = manifest.open(request.position)
  if request.step == "manifest" then
    return index:packed()
  elseif request.step == "pending" then
    local key = partition.scratch()
    redis.call("SET", key, request.rows)
    require("rows.bitmap").combine("AND", { key, partition.key("live") }, key)
    return index:texts(key, request.start, "skips blanks")
  end
  local segment = manifest.find(index.state.segments, request.name)
  return segment and steps[request.step](index, segment) or false
end)
