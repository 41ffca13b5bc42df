-- Takes rows that are over (see lifetimes.lua), or beyond the count that the collection keeps, out for good.

local changes = require("index.changes")
local entries = require("index.entries")
local hashes = require("index.hashes")
local lifetimes = require("index.lifetimes")
local order = require("index.order")
local partition = require("index.partition")

local reclaim = {}

-- The ids of rows that were due to go, but that another program has changed: they need mending first.
reclaim.drifted = {}

-- No hash is deleted on the word of its entry alone, since another program may have renewed it.
local function reclaim_row(slot, is_surplus)
  local entry = entries.get(slot)
  local key = hashes.key(entry[entries.ID])
  local deadline = hashes.deadline(key)
  if deadline == nil then
    changes.replace(slot, nil)
  elseif deadline ~= entry[entries.EXPIRY] then
    local renewed = { unpack(entry) }
    renewed[entries.EXPIRY] = deadline
    changes.replace(slot, renewed)
  elseif lifetimes.has_expired(entry) or hashes.is_true(entry) then
    if is_surplus or lifetimes.has_expired(entry) or lifetimes.is_too_old(entry, slot) then
      changes.replace(slot, nil)
      redis.call("UNLINK", key)
    end
  else
    reclaim.drifted[#reclaim.drifted + 1] = entry[entries.ID]
  end
end

local function reclaim_rows(slots, are_surplus)
  changes.flush()
  changes.expect_all()
  entries.load(slots)
  for _, slot in ipairs(slots) do
    reclaim_row(slot, are_surplus)
  end
  changes.flush()
end

-- Reclaims the row if it is over, and says whether that changed it.
function reclaim.if_over(slot)
  local entry = entries.get(slot)
  if not (lifetimes.has_expired(entry) or lifetimes.is_too_old(entry, slot)) then
    return false
  end
  reclaim_rows({ slot })
  return reclaim.drifted[#reclaim.drifted] ~= entry[entries.ID]
end

local function surplus()
  return partition.keep_count and order.open(partition.keep_position).count - partition.keep_count or 0
end

-- Reclaims up to `most` rows. Returns whether work is left that a writer has to wait for.
function reclaim.some(most)
  local span = lifetimes.over()[1]
  if span then
    reclaim_rows(order.slots(span.index, 0, math.min(span.count, most)))
    most = most - span.count
  end
  -- Rows that are over must not count among the newest, so they all go first.
  if most > 0 and surplus() > 0 and not lifetimes.over()[1] then
    reclaim_rows(order.slots(order.open(partition.keep_position), 0, math.min(surplus(), most)), true)
  end
  return surplus() > 0 or partition.state.backlog ~= nil
end

return reclaim
