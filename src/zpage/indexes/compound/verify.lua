-- Compares a compound index with the entries, and finds the rows that share a key of a unique one.

local compound = require("indexes.compound.members")
local entries = require("rows.entries")
local keys = require("rows.keys")
local order = require("indexes.order.members")
local partition = require("rows.partition")
local rowset = require("rows.rowset")
local script = require("rows.script")
local walk = require("rows.walk")

local MOST_HOLDERS = "64"

-- Any number of rows may share a key. Each is reported with just one of them, the one that expires last.
local function chosen_holder(position, key)
  local chosen, latest
  for _, row in ipairs(compound.holders(position, key, MOST_HOLDERS)) do
    local deadline = entries.get(row)[entries.EXPIRY]
    if not deadline then
      return row
    elseif not latest or keys.less(latest, deadline) then
      chosen, latest = row, deadline
    end
  end
  return chosen
end

return function(position, from)
  local index, sharing = order.open(position), {}
  local surplus = from and 0 or index.count
  from = walk(rowset.everything(), from or 0, function(row, entry)
    local key, is_whole = compound.key(position, entry, row)
    if key then
      local member = key .. order.ending(entry[entries.ID], row)
      partition.assert(redis.call("ZSCORE", index.members, member) == "0", index.members)
      script.spend(5 + #member / 100)
      surplus = surplus - 1
      local other = is_whole and (partition.unique or {})[position] and chosen_holder(position, key) or row
      sharing[#sharing + 1] = other ~= row and { other, row } or nil
    end
  end)
  return from, surplus, sharing
end
