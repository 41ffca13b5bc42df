#!lua
-- Stores some of a draft's postings (see buckets.py). Near maxmemory it fails with {"full"}.
--
-- Keys and arguments: see rows/partition.lua and lock.lua.
--   name      the draft
--   fields    for its hash: field, value, field, value...
--   bitmaps   its next bitmaps
--   ending    optional: {buckets, text_bytes}, when this ends a part. After the last part, the draft becomes a segment
--             in place of its sources, or of its pending rows, whose texts had `text_bytes`.
--
-- Result: see lock.lua.

local bitmap = require("rows.bitmap")
local lock = require("indexes.segments.lock")
local manifest = require("indexes.segments.manifest")
local partition = require("rows.partition")
local script = require("rows.script")

local request = partition.request

-- Writers take each row that they change out of the draft, so its postings are right for the rows that are left.
local function publish(index, draft, place)
  local state = index.state
  for _, name in ipairs(draft.sources) do
    local source, source_place = manifest.find(state.segments, name)
    if source then
      index:discard(state.segments, source_place)
    end
  end
  if not draft.sources[1] then
    bitmap.combine("XOR", { index.pending_key, index:rows_key(draft) }, index.pending_key)
    index:subtract_pending(draft.live, request.ending.text_bytes)
    state.pending_version = draft.name
  end
  draft.made_by, draft.sources, draft.parts, draft.done = request.lock.holder, nil, nil, nil
  table.insert(state.segments, table.remove(state.drafts, place))
end

local function store(index)
  local draft, place = manifest.find(index.state.drafts, request.name)
  if not draft then
    return nil
  end
  script.call("HSET", index:terms_key(draft), request.fields)
  for i = 2, #request.fields, 2 do
    draft.size = draft.size + #request.fields[i]
  end
  for _, bits in ipairs(request.bitmaps) do
    draft.bitmaps, draft.size = draft.bitmaps + 1, draft.size + #bits
    redis.call("SET", index:bitmap_key(draft, draft.bitmaps), bits)
  end
  if request.ending then
    draft.buckets, draft.done = request.ending.buckets, draft.done + 1
    if draft.done == draft.parts then
      publish(index, draft, place)
    end
  end
  return true
end

return partition.run(function()
  if not require("rows.headroom")(0) then
    script.fail("full")
  end
  return lock.step(store)
end)
