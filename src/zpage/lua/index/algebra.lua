-- Intersects, unites and subtracts sets of rows (see rows.lua), in whichever form is cheaper.

local bitmap = require("index.bitmap")
local partition = require("index.partition")
local rows = require("index.rows")
local script = require("index.script")

local algebra = {}

local BIT_AT = { [0] = 128, 64, 32, 16, 8, 4, 2, 1 }

-- Each slot's bit in the set. Once there are enough to pay for a copy of its bitmap, Lua tests them in a third
-- of GETBIT's time.
local function bits_in(set, slots)
  local bits, key, byte = {}, rows.key(set), string.byte
  set.tested = (set.tested or 0) + #slots
  if not set.bytes and set.tested >= partition.state.width / 250 then
    set.bytes = redis.call("GET", key)
    script.spend(#set.bytes / 1000)
  end
  local bytes = set.bytes
  for i = 1, #slots do
    if bytes then
      local place = slots[i] % 8
      local weight = BIT_AT[place]
      bits[i] = (byte(bytes, (slots[i] - place) / 8 + 1) or 0) % (2 * weight) >= weight and 1 or 0
    else
      bits[i] = redis.call("GETBIT", key, string.format("%d", slots[i]))
    end
  end
  script.spend((bytes and 0.15 or 0.4) * #slots)
  return bits
end

-- Those of the items whose slot is in the set (`wanted` is 1) or is not (0). They are the slots, unless given.
function algebra.pick(slots, set, wanted, items)
  local kept, count = {}, 0
  items = items or slots
  if set.key or not rows.is_listed(set) then
    local bits = bits_in(set, slots)
    for i = 1, #slots do
      if bits[i] == wanted then
        count = count + 1
        kept[count] = items[i]
      end
    end
    return kept
  end
  local is_in, others = {}, rows.slots(set)
  for i = 1, #slots do
    is_in[slots[i]] = 0 -- a table of these few is quicker to make than one of all the others
  end
  for i = 1, #others do
    if is_in[others[i]] then
      is_in[others[i]] = 1
    end
  end
  for i = 1, #slots do
    if is_in[slots[i]] == wanted then
      count = count + 1
      kept[count] = items[i]
    end
  end
  script.spend(0.15 * #slots + 0.05 * #others)
  return kept
end

local function by_count(left, right)
  return left.count < right.count
end

-- Parts the sets into lists, shortest first, and the keys of bitmaps.
local function by_form(sets)
  local lists, bitmaps = {}, {}
  for _, set in ipairs(sets) do
    if rows.is_listed(set) and not (set.key and set.count > rows.few()) then
      lists[#lists + 1] = set
    else
      bitmaps[#bitmaps + 1] = rows.key(set)
    end
  end
  table.sort(lists, by_count)
  return lists, bitmaps
end

function algebra.intersect(sets)
  local narrowing = {}
  for _, set in ipairs(sets) do
    if set.count == 0 then
      return set
    elseif not set.is_everything then
      narrowing[#narrowing + 1] = set
    end
  end
  if #narrowing <= 1 then
    return narrowing[1] or rows.everything()
  end
  local lists, bitmaps = by_form(narrowing)
  local dense = bitmaps[1] and { key = bitmaps[2] and bitmap.combine("AND", bitmaps) or bitmaps[1] }
  if not lists[1] then
    return dense
  end
  local slots = rows.slots(lists[1])
  for i = 2, #lists do
    slots = algebra.pick(slots, lists[i], 1)
  end
  return rows.of(dense and algebra.pick(slots, dense, 1) or slots)
end

function algebra.unite(sets)
  if #sets == 1 then
    return sets[1]
  end
  local lists, bitmaps = by_form(sets)
  local slots, seen = {}, {}
  for _, list in ipairs(lists) do
    for _, slot in ipairs(rows.slots(list)) do
      if not seen[slot] then
        seen[slot] = true
        slots[#slots + 1] = slot
      end
    end
  end
  if not bitmaps[1] then
    return rows.of(slots)
  end
  local key = bitmap.combine("OR", bitmaps)
  bitmap.write(key, slots, "1")
  return { key = key }
end

function algebra.subtract(set, unwanted)
  if set.count == 0 or unwanted.count == 0 then
    return set
  elseif rows.is_listed(set) then
    return rows.of(algebra.pick(rows.slots(set), unwanted, 0))
  elseif rows.is_listed(unwanted) then
    local key = bitmap.copy(rows.key(set))
    bitmap.write(key, rows.slots(unwanted), "0")
    return { key = key }
  end
  local key, both = rows.key(set), rows.key(unwanted)
  if set.is_everything then
    return { key = bitmap.combine("XOR", { key, both }), count = unwanted.count and set.count - unwanted.count }
  end
  both = bitmap.combine("AND", { key, both })
  return { key = bitmap.combine("XOR", { key, both }, both) }
end

return algebra
