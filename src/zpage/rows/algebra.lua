-- Intersects, unites and subtracts sets of rows (see rowset.lua), in whichever form is cheaper.

local bitmap = require("rows.bitmap")
local partition = require("rows.partition")
local rowset = require("rows.rowset")
local script = require("rows.script")

local algebra = {}

local BIT_AT = { [0] = 128, 64, 32, 16, 8, 4, 2, 1 }

-- Each row's bit in the set. Lua tests a bit in a third of GETBIT's time, so the bitmap is fetched once enough
-- rows have been tested to pay for that.
local function bits_in(set, rows)
  local bits, key, byte = {}, rowset.key(set), string.byte
  set.tested = (set.tested or 0) + #rows
  if not set.bytes and set.tested >= partition.state.width / 250 then
    set.bytes = redis.call("GET", key)
    script.spend(#set.bytes / 1000)
  end
  local bytes = set.bytes
  for i = 1, #rows do
    if bytes then
      local place = rows[i] % 8
      local weight = BIT_AT[place]
      bits[i] = (byte(bytes, (rows[i] - place) / 8 + 1) or 0) % (2 * weight) >= weight and 1 or 0
    else
      bits[i] = redis.call("GETBIT", key, string.format("%d", rows[i]))
    end
  end
  script.spend((bytes and 0.15 or 0.4) * #rows)
  return bits
end

-- Keeps the rows that are in the set (`wanted` is 1) or are not (0). Given `items`, one for each row, it returns the
-- items of the kept rows instead.
function algebra.pick(rows, set, wanted, items)
  local kept, count = {}, 0
  items = items or rows
  if set.key or not rowset.is_listed(set) then
    local bits = bits_in(set, rows)
    for i = 1, #rows do
      if bits[i] == wanted then
        count = count + 1
        kept[count] = items[i]
      end
    end
    return kept
  end
  local is_in, others = {}, rowset.rows(set)
  for i = 1, #rows do
    is_in[rows[i]] = 0 -- a table of these few is quicker to make than one of all the others
  end
  for i = 1, #others do
    if is_in[others[i]] then
      is_in[others[i]] = 1
    end
  end
  for i = 1, #rows do
    if is_in[rows[i]] == wanted then
      count = count + 1
      kept[count] = items[i]
    end
  end
  script.spend(0.15 * #rows + 0.05 * #others)
  return kept
end

-- Like pick, for a set that is tested many times.
function algebra.among(matches, rows, items)
  rowset.key(matches) -- makes a bitmap, so that a list is not scanned on every call
  return algebra.pick(rows, matches, 1, items)
end

local function by_count(left, right)
  return left.count < right.count
end

-- Splits the sets into lists, shortest first, and the keys of bitmaps.
local function by_form(sets)
  local lists, bitmaps = {}, {}
  for _, set in ipairs(sets) do
    if rowset.is_listed(set) and not (set.key and set.count > rowset.few()) then
      lists[#lists + 1] = set
    else
      bitmaps[#bitmaps + 1] = rowset.key(set)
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
    return narrowing[1] or rowset.everything()
  end
  local lists, bitmaps = by_form(narrowing)
  local dense = bitmaps[1] and { key = bitmaps[2] and bitmap.combine("AND", bitmaps) or bitmaps[1] }
  if not lists[1] then
    return dense
  end
  local rows = rowset.rows(lists[1])
  for i = 2, #lists do
    rows = algebra.pick(rows, lists[i], 1)
  end
  return rowset.of(dense and algebra.pick(rows, dense, 1) or rows)
end

function algebra.unite(sets)
  if #sets == 1 then
    return sets[1]
  end
  local lists, bitmaps = by_form(sets)
  local rows, seen = {}, {}
  for _, list in ipairs(lists) do
    for _, row in ipairs(rowset.rows(list)) do
      if not seen[row] then
        seen[row] = true
        rows[#rows + 1] = row
      end
    end
  end
  if not bitmaps[1] then
    return rowset.of(rows)
  end
  local key = bitmap.combine("OR", bitmaps)
  bitmap.write(key, rows, "1")
  return { key = key }
end

-- Like unite, but fails with "too_long" if the budget does not cover reading the sets.
function algebra.unite_in_time(sets)
  local us = 0
  for _, set in ipairs(sets) do
    us = us + (rowset.is_listed(set) and 0.8 * set.count or set.bitmap_us or 2 * partition.pass_us())
  end
  script.afford(us)
  return algebra.unite(sets)
end

function algebra.subtract(set, unwanted)
  if set.count == 0 or unwanted.count == 0 then
    return set
  elseif rowset.is_listed(set) then
    return rowset.of(algebra.pick(rowset.rows(set), unwanted, 0))
  elseif rowset.is_listed(unwanted) then
    local key = bitmap.copy(rowset.key(set))
    bitmap.write(key, rowset.rows(unwanted), "0")
    return { key = key }
  end
  local key, both = rowset.key(set), rowset.key(unwanted)
  if set.is_everything then
    return { key = bitmap.combine("XOR", { key, both }), count = unwanted.count and set.count - unwanted.count }
  end
  both = bitmap.combine("AND", { key, both })
  return { key = bitmap.combine("XOR", { key, both }, both) }
end

return algebra
