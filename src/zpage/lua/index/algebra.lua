-- Intersects, unites and subtracts sets of rows (see rows.lua), in whichever form is cheaper.

local bitmap = require("index.bitmap")
local rows = require("index.rows")
local script = require("index.script")

local algebra = {}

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
    slots = pick(slots, lists[i], 1)
  end
  return rows.of(dense and pick(slots, dense, 1) or slots)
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

return algebra
