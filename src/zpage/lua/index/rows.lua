-- Sets of rows. A set is a table that holds, or knows how to make, either form of itself:
--
--   slots, or list()   its slots, when it is small enough for that to be the cheaper form
--   key, or paint()    a bitmap, which must not be changed
--   count              its size, when that is known without counting
--
-- Nothing is read until a form is asked for, so a query can compare sizes before it does any work.

local bitmap = require("index.bitmap")
local partition = require("index.partition")
local script = require("index.script")

local rows = {}

function rows.of(slots)
  return { slots = slots, count = #slots }
end

function rows.everything()
  local function paint()
    local live = partition.key("live")
    partition.expect({ live })
    return live
  end
  return { count = partition.state.rows, paint = paint, is_everything = true }
end

-- Up to this many rows, looking at each is quicker than working on bitmaps.
function rows.few()
  return math.min(partition.leaf_size / 3 + partition.state.width / 1200, 2000)
end

function rows.is_listed(set)
  return set.slots ~= nil or set.list ~= nil
end

function rows.key(set)
  if not set.key then
    if set.paint then
      set.key = set.paint()
    else
      local key = bitmap.blank()
      bitmap.write(key, rows.slots(set), "1")
      set.key = key
    end
  end
  return set.key
end

function rows.count(set)
  set.count = set.count or bitmap.count(rows.key(set))
  return set.count
end

function rows.slots(set)
  if not set.slots then
    set.slots = set.list and set.list() or bitmap.slots(rows.key(set), 0, rows.count(set))
  end
  return set.slots
end

-- Those of the slots that are in the set (`wanted` is 1) or are not (0).
local function pick(slots, set, wanted)
  local kept = {}
  if set.key or not rows.is_listed(set) then
    local bits = bitmap.read(rows.key(set), slots)
    for i = 1, #slots do
      if bits[i] == wanted then
        kept[#kept + 1] = slots[i]
      end
    end
    return kept
  end
  local bits, others = {}, rows.slots(set)
  for i = 1, #others do
    bits[others[i]] = 1
  end
  for i = 1, #slots do
    if (bits[slots[i]] or 0) == wanted then
      kept[#kept + 1] = slots[i]
    end
  end
  script.spend(0.15 * (#slots + #others))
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

function rows.intersect(sets)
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
    slots = pick(slots, lists[i], 1)
  end
  return rows.of(dense and pick(slots, dense, 1) or slots)
end

function rows.unite(sets)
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

function rows.subtract(set, unwanted)
  if set.count == 0 or unwanted.count == 0 then
    return set
  elseif rows.is_listed(set) then
    return rows.of(pick(rows.slots(set), unwanted, 0))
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

return rows
