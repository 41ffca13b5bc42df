-- Writing an index of places (see leaves.lua).

local bitmap = require("rows.bitmap")
local leaves = require("indexes.geo.leaves")
local partition = require("rows.partition")
local script = require("rows.script")

local call, pack, sub = redis.call, struct.pack, string.sub

local write = {}

local BYTES, CAPACITY = leaves.BYTES, leaves.CAPACITY

-- Cuts a leaf into as many as it takes for each to be about half full.
local function split(index, fence)
  local leaf, codes, rows, order = call("GET", index.at .. fence), {}, {}, {}
  for i = 1, #leaf / BYTES do
    local row, lat, lon = struct.unpack(leaves.RECORD, leaf, (i - 1) * BYTES + 1)
    codes[i], rows[i], order[i] = leaves.code(lat, lon), row, i
  end
  table.sort(order, function(left, right)
    return codes[left] < codes[right] or (codes[left] == codes[right] and rows[left] < rows[right])
  end)
  for at, i in ipairs(order) do
    order[at] = sub(leaf, (i - 1) * BYTES + 1, i * BYTES)
  end
  local size = math.ceil(#order / math.floor(2 * #order / CAPACITY))
  for first = 1, #order, size do
    local start = first == 1 and fence or leaves.place(order[first])
    call("SET", index.at .. start, table.concat(order, "", first, math.min(first + size - 1, #order)))
    call("ZADD", index.fences, "0", start)
  end
  script.spend(2 * #order)
end

-- With no `fence`, the records come before all others, and start a leaf.
local function append(index, fence, records)
  local length = call("APPEND", index.at .. (fence or ""), records)
  if not fence then
    call("ZADD", index.fences, "0", "")
  elseif length == #records then
    return call("DEL", index.at .. fence) -- it was lost, and must stay missing so that readers notice
  end
  if length > CAPACITY * BYTES then
    split(index, fence or "")
  end
end

local function without(leaf, record)
  local at = 0
  repeat
    at = string.find(leaf, record, at + 1, true)
  until not at or at % BYTES == 1
  return at and sub(leaf, 1, at - 1) .. sub(leaf, at + BYTES) or leaf
end

-- A nearly empty leaf joins the one before it.
local function remove(index, record)
  local fence = leaves.fence(index, "[" .. leaves.place(record))
  local leaf = fence and call("GET", index.at .. fence)
  if not leaf then
    return
  end
  leaf = without(leaf, record)
  local earlier = #leaf <= CAPACITY * BYTES / 4 and leaves.fence(index, "(" .. fence)
  if leaf ~= "" and not earlier then
    return call("SET", index.at .. fence, leaf)
  end
  call("DEL", index.at .. fence)
  call("ZREM", index.fences, fence)
  return leaf ~= "" and append(index, earlier, leaf)
end

write.expect = leaves.open

function write.write(position, changes)
  local index, state, rows = leaves.open(position), partition.state, changes.rows
  local gained, lost = {}, {}
  for i = 1, #rows do
    local row, before, after = pack("<I4", rows[i]), changes.before[i], changes.after[i]
    if before then
      remove(index, row .. before)
      lost[#lost + 1] = not after and rows[i] or nil
      script.spend(12)
    end
    if after then
      local record = row .. after
      append(index, leaves.fence(index, "[" .. leaves.place(record)), record)
      gained[#gained + 1] = not before and rows[i] or nil
    end
  end
  if gained[1] then
    bitmap.write(state.sizes[position] == 0 and bitmap.widen(index.present) or index.present, gained, "1")
  end
  if lost[1] then
    bitmap.write(index.present, lost, "0")
  end
  state.sizes[position] = state.sizes[position] + #gained - #lost
  state.leaves[position] = call("ZCARD", index.fences) + 1
  if state.sizes[position] == 0 then
    call("DEL", index.present)
  end
end

function write.widen(position)
  if partition.state.sizes[position] > 0 then
    bitmap.widen(partition.index_base(position) .. "present")
  end
end

return write
