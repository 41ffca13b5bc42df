#!lua flags=allow-oom
-- Sees to it that the words of texts that were deleted, changed or have expired do not stay. Harmless to repeat.
--
-- A segment that has lost a row gets a deadline, at which it counts as sparse. A large one waits longer, since a
-- rewrite costs more. The text of pending rows is cleared at once.
--
-- Keys and arguments: see rows/partition.lua.
--   position   the index
--   wait_ms    {for any segment, more for each of its rows, at most}
--
-- Result: whether a client should look after the index now (see upkeep.py).

local bitmap = require("rows.bitmap")
local entries = require("rows.entries")
local lock = require("indexes.segments.lock")
local manifest = require("indexes.segments.manifest")
local partition = require("rows.partition")
local pending = require("indexes.segments.pending")

local function rewrite_recent(index)
  local rows = bitmap.rows(index.pending_key, 0, index.state.pending)
  local source, texts = partition.sources[index.position] or index.position, {}
  for i, packed in ipairs(entries.packed(rows)) do
    texts[i] = pending.record(entries.packed_part(packed, rows[i], source), rows[i])
  end
  local recent = table.concat(texts)
  redis.call("SET", pending.recent_key(index), recent)
  index.state.recent_bytes, index.state.has_left = #recent, nil
end

return partition.run(function(request)
  local index, now_ms = manifest.open(request.position), lock.now_ms()
  local state, least_ms, row_ms, most_ms = index.state, unpack(request.wait_ms)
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
  -- A lock that has lapsed is that of a client that died, and may have left words in a draft.
  return not lock.is_held(index) and (is_overdue or state.garbage[1] ~= nil or state.lock ~= nil)
end)
