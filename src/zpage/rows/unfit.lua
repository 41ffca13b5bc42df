-- Marks the rows whose record has a value that does not fit, as only other programs can write it.
--
-- Such a row has no value in the index that cannot hold it, and a bit in that index's `unfit` bitmap, which tells it
-- from a row with None. The bitmap at the digest's position has every row in which the last repair found any such
-- value, indexed or not, so that a sync can list them. `state.unfit` has the count of each bitmap, by position, and is
-- absent while they are all empty. No script loads this file then.
--
-- A new entry changes its row's marks with `entry.unfit`: by position, true or false. The others stay as they are.

local bitmap = require("rows.bitmap")
local entries = require("rows.entries")
local partition = require("rows.partition")
local script = require("rows.script")

local unfit = {}

local function key(position)
  return partition.index_base(position) .. "unfit"
end

local function is_kept(position)
  return partition.kinds[position] or position == entries.DIGEST
end

local function count(position)
  local counts = partition.state.unfit
  return counts and is_kept(position) and counts[position] or 0
end

-- The marked rows, as a set (see rowset.lua).
function unfit.rows(position)
  if count(position) == 0 then
    return { rows = {}, count = 0 }
  end
  partition.expect(key(position))
  return { key = key(position), count = count(position) }
end

function unfit.has(position, entry, row)
  if entry and entry.unfit and entry.unfit[position] ~= nil then
    return entry.unfit[position]
  elseif not row or count(position) == 0 then
    return false
  end
  script.spend(1)
  return redis.call("GETBIT", unfit.rows(position).key, row) == 1
end

-- All of a row's marks, as `entry.unfit` takes them.
function unfit.of(row)
  local marks = {}
  for position = 1, #partition.kinds do
    marks[position] = unfit.has(position, nil, row)
  end
  return marks
end

-- A client plans around the marks only for the indexes that it knows to have some, so that other queries pay nothing.
-- This fails with {"stale", position...} if there are more than `known`, a list or nil, and the client plans again.
function unfit.expect_known(known)
  local is_known, unknown = script.as_set(known or {}), {}
  for position = entries.DIGEST + 1, #partition.kinds do
    unknown[#unknown + 1] = count(position) > 0 and not is_known[position] and position or nil
  end
  if unknown[1] then
    script.fail("stale", unpack(unknown))
  end
end

-- Applies the marks of the rows' new entries. A row with no new entry loses all of its own.
function unfit.write(rows, news)
  local counts, total = {}, 0
  for position = 1, #partition.kinds do
    local size = count(position)
    for i = 1, is_kept(position) and #rows or 0 do
      local mark = news[i] ~= nil and (news[i].unfit or {})[position]
      if mark or mark == false and size > 0 then
        local bit, target = mark and 1 or 0, size == 0 and bitmap.widen(key(position)) or key(position)
        size = size + bit - redis.call("SETBIT", target, rows[i], bit)
        script.spend(1)
      end
    end
    if size == 0 and count(position) > 0 then
      redis.call("DEL", key(position))
    end
    counts[position], total = size, total + size
  end
  partition.state.unfit = total > 0 and counts or nil
end

function unfit.widen()
  for position = 1, #partition.kinds do
    if count(position) > 0 then
      bitmap.widen(key(position))
    end
  end
end

function unfit.verify()
  for position = 1, #partition.kinds do
    partition.assert(count(position) == 0 or bitmap.count(key(position)) == count(position), key(position))
  end
end

return unfit
