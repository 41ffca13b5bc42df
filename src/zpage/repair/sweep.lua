-- One step of going through the rows, lowest first, looking for those that need repair.
--
-- Keys and arguments: see rows/partition.lua.
--   from      the row to go on from
--   look_for  "behind": entries that a new index has not reached
--             "evicted": rows whose record is gone before their deadline
--             "gone": rows whose record is gone
--             "drifted": rows whose record is gone or differs from the entry
--             "unfit": rows in whose record a repair has found a value that does not fit
--
-- Result: {the next `from` or false, rows looked at, id keys}.

local entries = require("rows.entries")
local order = require("indexes.order.members")
local partition = require("rows.partition")
local records = require("storage.records")
local rowset = require("rows.rowset")
local script = require("rows.script")
local walk = require("rows.walk")

local suspects = {}

function suspects.behind(entry)
  return #entry < #partition.kinds
end

function suspects.gone(entry)
  script.spend(2)
  return redis.call("EXISTS", records.key(entry[entries.ID])) == 0
end

-- Queries leave an expired row out already, so a client that may not write has no need to repair it.
function suspects.evicted(entry)
  return suspects.gone(entry) and not require("storage.lifetimes").has_expired(entry)
end

function suspects.drifted(entry)
  return not records.is_true(entry)
end

function suspects.unfit()
  return true
end

return partition.read(function(request)
  local found, seen, is_suspect = {}, 0, suspects[request.look_for]
  local candidates = rowset.everything()
  if request.look_for == "unfit" then
    candidates = require("rows.unfit").rows(entries.DIGEST)
  elseif request.look_for == "evicted" then
    local deadlines = order.open(entries.EXPIRY)
    candidates = { key = deadlines.present, count = deadlines.count } -- no scratch key, so that any reader can look
    if candidates.count > 0 then
      partition.expect(candidates.key)
    end
  end
  local from = walk(candidates, request.from, function(_, entry)
    found[#found + 1], seen = is_suspect(entry) and entry[entries.ID] or nil, seen + 1
  end)
  return { from, seen, found }
end)
