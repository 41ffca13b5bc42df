#!lua flags=allow-oom
-- One step of going through the rows in slot order, looking for those that need mending.
--
-- Keys and arguments: see index/partition.lua.
--   from      the slot to go on from
--   look_for  "behind": entries that a new index has not reached
--             "evicted": rows with a deadline whose hash is gone
--             "drifted": rows whose hash is gone or differs from the entry
--
-- Result: {the next `from` or false, rows looked at, id keys}.

local bitmap = require("index.bitmap")
local entries = require("index.entries")
local hashes = require("index.hashes")
local order = require("index.order")
local partition = require("index.partition")
local rows = require("index.rows")
local script = require("index.script")

local suspects = {}

function suspects.behind(entry)
  return #entry < #partition.kinds
end

function suspects.evicted(entry)
  script.spend(2)
  return redis.call("EXISTS", hashes.key(entry[entries.ID])) == 0
end

function suspects.drifted(entry)
  return not hashes.is_true(entry)
end

return partition.read(function(request)
  local found, seen, is_suspect = {}, 0, suspects[request.look_for]
  local candidates = rows.everything()
  if request.look_for == "evicted" then
    candidates = order.clip(candidates, order.open(entries.EXPIRY), "", false)
  end
  if candidates.count == 0 then
    return { false, 0, found }
  end
  local slots, from = bitmap.slots(rows.key(candidates), request.from, 500)
  local loaded = entries.load(slots)
  for _, slot in ipairs(slots) do
    if seen > 0 and not script.has_time() then
      from = slot
      break
    end
    found[#found + 1] = is_suspect(loaded[slot]) and loaded[slot][entries.ID] or nil
    seen = seen + 1
  end
  return { from or false, seen, found }
end)
