-- Whole-number ids. `state.last_id` is the highest ever stored or reserved, in decimal so that it stays exact.

local partition = require("rows.partition")

local ids = {}

local ID = 2 -- as in rows/entries.lua
local MOST_DIGITS = 100 -- as in values/limits.py

function ids.successor(digits, step)
  if #digits <= 14 then
    return string.format("%d", digits + step)
  elseif step > 0 and #digits == MOST_DIGITS and not string.find(string.sub(digits, 1, -10), "[0-8]") then
    require("rows.script").fail("no_more_ids")
  end
  local high, low = string.sub(digits, 1, -10), string.sub(digits, -9) + step
  return (low >= 1e9 and ids.successor(high, 1) or high) .. string.format("%09d", low % 1e9)
end

-- Whether the id is above `last_id`. Lua's `>` is safe here, since digits compare alike in every locale.
function ids.is_newest(id)
  if not partition.whole_ids or string.byte(id) < 128 then
    return false
  end
  local digits, last = string.sub(id, 2), partition.state.last_id
  return #digits > #last or (#digits == #last and digits > last)
end

function ids.record(id)
  partition.state.last_id = require("rows.keys").id_text(id)
end

-- A lost index must not pass for one that lacks the id, so it is checked if nothing is found.
function ids.row(id)
  local members = partition.index_base(ID) .. "members"
  local member = redis.call("ZRANGE", members, "[" .. id, "(" .. id .. "\255", "BYLEX", "LIMIT", "0", "1")[1]
  partition.assert(member or redis.call("ZCARD", members) == partition.state.sizes[ID], members)
  require("rows.script").spend(3)
  return member and string.sub(member, #id + 1, -2) + 0
end

return ids
