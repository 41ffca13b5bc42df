-- Deletes the rows that are over (see storage/lifetimes.lua) or beyond the count that is kept, and their records.

local changes = require("indexes.changes")
local entries = require("rows.entries")
local lifetimes = require("storage.lifetimes")
local order = require("indexes.order.members")
local partition = require("rows.partition")
local records = require("storage.records")
local script = require("rows.script")

local reclaim = {}

local MOST_SURPLUS = 500

-- The ids of rows that were due to go, but that another program has changed: they need repair first.
reclaim.drifted = {}

-- Only a stored value may delete a record, but a row that was indexed before there was a rule may hold a default.
-- Such a row is marked as one that lacks the value (see rows/unfit.lua), and its repair marks it in the field's other
-- indexes too. Returns whether the row was spared in this way.
--
-- The layout has `keep_default` if the field has a default. It is {the stored name, the texts that stand for no value,
-- and for a nested value the {key, alias} of each step to it}.
local function spare_unstored(row, entry, key)
  local name, blanks, steps = unpack(partition.keep_default)
  local value = records.read(key, { name })[1]
  if value and steps[1] then
    value = select(2, pcall(cjson.decode, value))
  end
  for _, step in ipairs(steps) do
    value = type(value) == "table" and (value[step[2]] or value[step[1]])
  end
  if value and value ~= cjson.null and not script.as_set(blanks)[value] then
    return false
  end
  local spared = { unpack(entry) }
  spared[partition.keep_position], spared.unfit = false, { [entries.DIGEST] = true, [partition.keep_position] = true }
  changes.replace(row, spared)
  reclaim.drifted[#reclaim.drifted + 1] = entry[entries.ID]
  return true
end

-- A record is checked before it is deleted, since another program may have renewed it.
local function reclaim_row(row, is_surplus)
  local entry = entries.get(row)
  local key = records.key(entry[entries.ID])
  local deadline = records.deadline(key)
  if deadline == nil then
    changes.replace(row, nil)
  elseif deadline ~= entry[entries.EXPIRY] then
    local renewed = { unpack(entry) }
    renewed[entries.EXPIRY] = deadline
    changes.replace(row, renewed)
  elseif lifetimes.has_expired(entry) or records.is_true(entry) then
    local is_unkept = not lifetimes.has_expired(entry) and (is_surplus or lifetimes.is_too_old(entry, row))
    is_unkept = is_unkept and not (partition.keep_default and spare_unstored(row, entry, key))
    if is_unkept or lifetimes.has_expired(entry) then
      changes.replace(row, nil)
      redis.call("UNLINK", key)
    end
  else
    reclaim.drifted[#reclaim.drifted + 1] = entry[entries.ID]
  end
end

-- Returns how many it got through in the time.
local function reclaim_rows(rows, are_surplus)
  changes.flush()
  changes.expect_all()
  script.allot(0.5)
  local done = 0
  repeat
    done = done + 1
    reclaim_row(rows[done], are_surplus)
  until done == #rows or not script.has_time()
  changes.flush()
  return done
end

-- Reclaims the row if it is over, and says whether that changed it.
function reclaim.if_over(row)
  local entry = entries.get(row)
  if not (lifetimes.has_expired(entry) or lifetimes.is_too_old(entry, row)) then
    return false
  end
  reclaim_rows({ row })
  return reclaim.drifted[#reclaim.drifted] ~= entry[entries.ID]
end

local function first_rows(span, most)
  return order.rows(span.index, span.from, span.from + math.min(span.count, most))
end

function reclaim.surplus()
  return partition.keep_count and order.open(partition.keep_position).count - partition.keep_count or 0
end

-- Reclaims as many rows as a writer has added (`owed`), and `spare` more, as far as time allows.
-- Returns what is still owed if the writer has to call cleanup.lua, else false. A backlog goes first.
function reclaim.some(owed, spare)
  local state = partition.state
  local span = not state.backlog and owed + spare > 0 and lifetimes.over()[1]
  if span then
    owed = owed - reclaim_rows(first_rows(span, owed + spare))
  end
  local is_any_over = (owed > 0 or reclaim.surplus() > 0) and lifetimes.over()[1]
  if reclaim.surplus() > 0 and not state.backlog and not lifetimes.eviction_mark() then
    -- Rows that are over must not count among the newest, so they all go first.
    span = is_any_over or { index = order.open(partition.keep_position), from = 0, count = reclaim.surplus() }
    reclaim_rows(first_rows(span, MOST_SURPLUS), not is_any_over)
  end
  owed = is_any_over and math.max(owed, 0) or 0
  return (owed > 0 or reclaim.surplus() > 0 or state.backlog ~= nil) and owed
end

return reclaim
