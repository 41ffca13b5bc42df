-- Reading an ordered index by rank. slices.lua has the bitmaps that go with it.
--
--   members   a sorted set, all scores 0, of: sort key, id key, row in decimal, a byte that counts those digits

local partition = require("rows.partition")
local script = require("rows.script")
local shape = require("indexes.order.shape")

local byte, format, sub = string.byte, string.format, string.sub

local PAST = "\255" -- as in rows/keys.lua

local order = { ending = shape.ending }

local opened = shape.opened

function order.open(position)
  local index = opened[position]
  if not index then
    local base, state = partition.index_base(position), partition.state
    index = {
      position = position,
      base = base,
      members = base .. "members",
      fences = base .. "fences",
      present = base .. "present",
      count = state.sizes[position],
      leaves = state.leaves[position],
      slices = false,
    }
    if redis.call("ZCARD", index.members) ~= index.count then
      partition.damaged(index.members)
    end
    opened[position] = index
  end
  return index
end

-- The endings for a batch of changes. They are cached, since several indexes are often given the same rows.
function order.endings(changed)
  local endings, ending, ids = changed.rows.endings, order.ending, changed.ids
  if not endings then
    endings = {}
    for i, row in ipairs(changed.rows) do
      endings[i] = ending(ids[i], row)
    end
    changed.rows.endings = endings
  end
  return endings
end

-- A member's row, left in decimal because a command takes that faster than a number.
function order.row_of(member)
  return sub(member, -1 - byte(member, -1), -2)
end

local row_of = order.row_of

-- These two replace each member by its row: in decimal, or as a number.

function order.to_digits(members)
  for i = 1, #members do
    members[i] = row_of(members[i])
  end
  script.spend(0.3 * #members)
  return members
end

function order.to_rows(members)
  for i = 1, #members do
    members[i] = row_of(members[i]) + 0
  end
  script.spend(0.4 * #members)
  return members
end

-- The members whose rank is at least `from` and below `to`.
function order.members(index, from, to)
  return from < to and redis.call("ZRANGE", index.members, format("%d", from), format("%d", to - 1)) or {}
end

function order.rows(index, from, to)
  return order.to_rows(order.members(index, from, to))
end

-- The first `most` members that have this key.
function order.find(index, key, most)
  script.spend(3)
  return redis.call("ZRANGE", index.members, "[" .. key, "(" .. key .. PAST, "BYLEX", "LIMIT", "0", most)
end

-- How many members are below `bound`.
function order.rank(index, bound)
  script.spend(3)
  return bound == "" and 0 or redis.call("ZLEXCOUNT", index.members, "-", "(" .. bound)
end

return order
