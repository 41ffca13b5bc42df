-- Verifies a segmented index's manifest and bitmaps of rows. upkeep.py verifies the postings.

local bitmap = require("rows.bitmap")
local entries = require("rows.entries")
local manifest = require("indexes.segments.manifest")
local partition = require("rows.partition")
local rowset = require("rows.rowset")
local script = require("rows.script")
local walk = require("rows.walk")

local assert = partition.assert

-- Each row with a text must be in one of the bitmaps. Comparing the counts then finds any bit that should not be set.
return function(position, from)
  local index = manifest.open(position)
  local keys, counts = { index.pending_key }, { index.state.pending }
  for i, segment in ipairs(index.state.segments) do
    keys[i + 1], counts[i + 1] = index:rows_key(segment), segment.live
  end
  if not from then
    local total = 0
    for i, key in ipairs(keys) do
      assert(bitmap.count(key) == counts[i], key)
      total = total + counts[i]
    end
    return 0, total
  end
  local indexed, recent, texts = bitmap.combine("OR", keys), index:recent(), 0
  local following = walk(rowset.everything(), from, function(row, entry)
    assert(redis.call("GETBIT", indexed, row) == (entry[position] and 1 or 0), index.key)
    if recent and redis.call("GETBIT", index.pending_key, row) == 1 then
      local item = manifest.recent_item(entries.part(entry, row, index.source), row)
      assert(string.find(recent, item, 1, true), index.pending_key)
    end
    texts = texts + (entry[position] and 1 or 0)
    script.spend(1)
  end)
  return following, -texts
end
