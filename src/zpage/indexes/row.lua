-- Changes one row in the ordered and the tag indexes, with little more than the commands that it takes.
-- order/members.lua, order/slices.lua and tag/postings.lua say what the keys hold.

local entries = require("rows.entries")
local partition = require("rows.partition")
local shape = require("indexes.order.shape")

local call, format, type = redis.call, string.format, type
local ID, LETTERS, kinds = entries.ID, shape.LETTERS, partition.kinds

local single = {}

-- Fails if an index's members or terms are not all there. Adds the other keys that it must have to `keys`, which
-- holds `count`, and returns the new count.
function single.expect(position, keys, count)
  local state, base, is_order = partition.state, partition.index_base(position), kinds[position] == "order"
  local key, size = base .. (is_order and "members" or "heads"), state.sizes[position]
  if call(is_order and "ZCARD" or "HLEN", key) ~= size then
    partition.damaged(key)
  elseif is_order and size > 0 then
    local _, depth = math.frexp(state.leaves[position] - 1)
    for bit = 1, depth do
      keys[count + bit] = base .. LETTERS[bit]
    end
    count = count + depth + 3
    keys[count - 2], keys[count - 1] = base .. "present", base .. "sizes"
    keys[count] = depth > 0 and base .. "fences" or key
  end
  return count
end

-- Adds a member (`sign` is 1) or removes one (-1). Returns its leaf, and whether that is now uneven.
local function move_member(base, leaves, member, sign)
  local leaf = leaves > 1 and call("ZLEXCOUNT", base .. "fences", "-", "[" .. member) or 0
  if sign == 1 then
    call("ZADD", base .. "members", "0", member)
  else
    call("ZREM", base .. "members", member)
  end
  local change = sign * shape.weight(member)
  local amount = change == 1 and "1" or format("%d", change)
  local size = call("BITFIELD", base .. "sizes", "INCRBY", "u32", format("#%d", leaf), amount)[1]
  return leaf, shape.is_uneven(size, change)
end

local function write_order(position, base, ending, digits, before, after)
  local state, from, to, is_thin, is_full = partition.state, 0, 0, false, false
  if before then
    from, is_thin = move_member(base, state.leaves[position], position == ID and ending or before .. ending, -1)
  end
  if after then
    to, is_full = move_member(base, state.leaves[position], position == ID and ending or after .. ending, 1)
  end
  local uneven = (is_thin or is_full) and { is_thin and from or to, is_thin and is_full and from ~= to and to or nil }
  local bit, size = 1, state.sizes[position]
  while from ~= to do
    local was, now = from % 2, to % 2
    if was ~= now then
      call("SETBIT", base .. LETTERS[bit], digits, now == 1 and "1" or "0")
    end
    from, to, bit = (from - was) / 2, (to - now) / 2, bit + 1
  end
  if not (before and after) then
    call("SETBIT", base .. "present", digits, after and "1" or "0")
    state.sizes[position] = size + (after and 1 or -1)
  end
  shape.opened[position] = nil
  if uneven or size == 0 or state.sizes[position] == 0 then
    require("indexes.order.leaves")(position, size == 0, uneven or {}, before and 1 or 0)
  end
end

local function write_term(position, base, term, removed, added)
  local sizes, heads = partition.state.sizes, base .. "heads"
  local was = call("HGET", heads, term)
  local head = require("indexes.tag.heads")(position, base, term, was or "", removed, added)
  if head ~= "" then
    call("HSET", heads, term, head)
    sizes[position] = sizes[position] + (was and 0 or 1)
  elseif was then
    require("indexes.tag.lists").forget(position, { term })
  end
end

local function write_tags(position, base, row, before, after)
  if type(before) == "table" or type(after) == "table" then
    local leaving, arriving = require("rows.parts").difference(before, after)
    for _, term in ipairs(arriving) do
      write_term(position, base, term, nil, row)
    end
    for term in pairs(leaving) do
      write_term(position, base, term, row)
    end
    return
  end
  if after ~= nil then
    write_term(position, base, after or entries.NO_TERM, nil, row)
  end
  if before ~= nil then
    write_term(position, base, before or entries.NO_TERM, row)
  end
end

-- Returns the set of the positions that it has left to batch.lua, if any: those of the other kinds, and of the tags
-- that have to go through the backlog.
function single.write(row, id, old, new)
  local ending, digits = shape.ending(id, row)
  local long, left = entries.LONG_BYTES, nil
  for position = ID, #kinds do
    local kind, before, after = kinds[position], old and old[position], new and new[position]
    before = before == true and after ~= true and kind and entries.part(old, row, position) or before
    if kind and before ~= after or kind == "compound" then
      local base, form = partition.index_base(position), partition.columns[position]
      if kind == "order" then
        if before or after then
          write_order(position, base, ending, digits, before, after)
        end
        if form then
          require("rows.columns").write(base, row, require("indexes.order.cells")(form, after))
        end
      elseif kind ~= "tag" or type(before) == "string" and #before > long or type(after) == "string" and #after > long
        or partition.state.backlog then
        left = left or {}
        left[position] = true
      else
        write_tags(position, base, row, before, after)
        if form then
          require("rows.columns").write(base, row, require("indexes.tag.codes").of(position, base, after))
        end
      end
    end
  end
  return left
end

return single
