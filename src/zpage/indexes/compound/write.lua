-- Writing a compound index (see members.lua). It is given every row that changes, since it has no part to compare.

local compound = require("indexes.compound.members")
local entries = require("rows.entries")
local order = require("indexes.order.members")
local partition = require("rows.partition")
local script = require("rows.script")

local write = { expect = order.open }

-- Counts the work of moving a row, before it is staged. A long part may have to be inverted, a byte at a time.
function write.count_removal(position, entry, row)
  script.spend(3)
  for _, source in ipairs(partition.compounds[position]) do
    if entry[math.abs(source)] == true then
      script.spend(#entries.part(entry, row, math.abs(source)) / 15)
    end
  end
end

local function stays(position, old, new)
  if not (old and new) or old[position] ~= new[position] then
    return false
  end
  for _, source in ipairs(partition.compounds[position]) do
    if old[math.abs(source)] ~= new[math.abs(source)] then
      return false
    end
  end
  return true
end

function write.write(position, changed)
  local removed, added, size, key_of, endings = {}, {}, 0, compound.key, order.endings(changed)
  for i, row in ipairs(changed.rows) do
    local old, new = changed.old[i], changed.new[i]
    if not (old and stays(position, old, new)) then
      local before, after = old and key_of(position, old, row), key_of(position, new, row)
      removed[#removed + 1] = before and before .. endings[i] or nil
      if after then
        size = size + 2
        added[size - 1], added[size] = "0", after .. endings[i]
      end
    end
  end
  if size > 0 or removed[1] then
    local index = order.open(position)
    script.call("ZREM", index.members, removed)
    script.call("ZADD", index.members, added, size)
    index.count = index.count + size / 2 - #removed
    partition.state.sizes[position] = index.count
  end
end

return write
