#!lua flags=allow-oom
-- One step of looking after a segmented index (see upkeep.py).
--
-- Keys and arguments: see rows/partition.lua and lock.lua.
--   step "begin"     takes the lock
--        "take"      adds pending rows from the row `start` on to the draft `name`, and returns their texts
--        "open"      starts the draft `name`, which merges `sources` in `parts`
--        "collect"   deletes some keys of discarded segments
--        "release"   gives the lock back, and records whether the index still `has_work`, and `loaded`
--        "review"    needs no lock, and is harmless to repeat. It returns whether a client should look after the
--                    index now. `wait_ms` is {for any segment, more for each of its rows, at most}.
--
-- Result: see lock.lua.

local bitmap = require("rows.bitmap")
local entries = require("rows.entries")
local lock = require("indexes.segments.lock")
local manifest = require("indexes.segments.manifest")
local partition = require("rows.partition")

local request = partition.request

local KEYS_PER_STEP = 1500

local steps = {}

local function new_draft(index, sources, parts)
  local draft = { name = request.name, initial = 0, live = 0, buckets = 0, bitmaps = 0, size = 0 }
  draft.sources, draft.parts, draft.done = sources, parts, 0
  table.insert(index.state.drafts, draft)
  return draft
end

-- A segment's bitmaps begin and end at multiples of 64 rows.
local function cover(draft, low, high)
  draft.first = low - low % 64
  draft.span = 64 * math.ceil((high - draft.first) / 64)
end

function steps.begin(index)
  local state = index.state
  -- An interrupted merge is resumed. An interrupted flush is discarded, since only its client had the texts.
  for place = #state.drafts, 1, -1 do
    if not state.drafts[place].sources[1] then
      index:discard(state.drafts, place)
    end
  end
  return true
end

function steps.take(index)
  local taken = index:texts(index.pending_key, request.start)
  local rows = taken[1]
  if rows[1] then
    local draft = manifest.find(index.state.drafts, request.name) or new_draft(index, {}, 1)
    bitmap.write(bitmap.widen(index:rows_key(draft)), rows, "1")
    draft.initial, draft.live = draft.initial + #rows, draft.live + #rows
    cover(draft, draft.first or rows[1], rows[#rows] + 1)
  end
  return taken
end

function steps.open(index)
  local keys, live, low, high = {}, 0, math.huge, 0
  for i, name in ipairs(request.sources) do
    local source = manifest.find(index.state.segments, name)
    if not source then
      return nil
    end
    keys[i], live = index:rows_key(source), live + source.live
    low, high = math.min(low, source.first), math.max(high, source.first + source.span)
  end
  local draft = new_draft(index, request.sources, request.parts)
  bitmap.combine("OR", keys, index:rows_key(draft))
  draft.initial, draft.live = live, live
  cover(draft, low, high)
  return true
end

function steps.collect(index)
  local garbage, keys = index.state.garbage, {}
  while garbage[1] and #keys < KEYS_PER_STEP do
    local segment = garbage[#garbage]
    if segment.bitmaps > 0 then
      keys[#keys + 1], segment.bitmaps = index:bitmap_key(segment, segment.bitmaps), segment.bitmaps - 1
    else
      keys[#keys + 1], keys[#keys + 2], garbage[#garbage] = index:rows_key(segment), index:terms_key(segment), nil
    end
  end
  redis.call("UNLINK", unpack(keys))
  return true
end

local function release(index)
  if index.state.lock and index.state.lock.holder == request.lock.holder then
    index.state.lock, index.state.has_work = nil, request.has_work or nil
    index.state.loaded = request.loaded
    index:save()
  end
  return false
end

local function rewrite_recent(index)
  local rows = bitmap.rows(index.pending_key, 0, index.state.pending)
  local source, texts = index.source, {}
  for i, packed in ipairs(entries.packed(rows)) do
    texts[i] = manifest.recent_item(entries.packed_part(packed, rows[i], source), rows[i])
  end
  local recent = table.concat(texts)
  redis.call("SET", index.base .. "recent", recent)
  index.state.recent_bytes, index.state.has_left = #recent, nil
end

-- Makes sure that the words of deleted, changed or expired texts do not stay. Those in `recent` are cleared at once.
-- A segment that has lost a row gets a deadline, at which it counts as sparse. A large one waits longer, since a
-- rewrite costs more.
local function review(index)
  local state, now_ms = index.state, lock.now_ms()
  local least_ms, row_ms, most_ms = unpack(request.wait_ms)
  index:expect()

  local has_changed, is_overdue = state.recent_bytes and state.has_left, false
  if has_changed then
    rewrite_recent(index)
  end
  for _, segment in ipairs(state.segments) do
    if segment.live < segment.initial and not segment.rewrite_ms then
      segment.rewrite_ms, has_changed = now_ms + math.min(least_ms + row_ms * segment.initial, most_ms), true
    end
    if segment.rewrite_ms and segment.rewrite_ms <= now_ms then
      segment.is_sparse, is_overdue, has_changed = true, true, has_changed or not segment.is_sparse
    end
  end
  if has_changed then
    index:save()
  end
  -- A lapsed lock means that a client died, and it may have left words in a draft.
  return not lock.is_held(index) and (is_overdue or state.garbage[1] ~= nil or state.lock ~= nil)
end

return partition.run(function()
  if steps[request.step] then
    return lock.step(steps[request.step])
  end
  return (request.step == "review" and review or release)(manifest.open(request.position))
end)
