-- Returns a function that changes one term's posting (see postings.lua), and gives its new head: "" if it has no row.
--
-- `removed` and `added` are each a row, a list of rows or nil. Removals are applied first. Removing a row that is not
-- there does nothing, and neither does adding the row that was added last. The pieces of a long list rely on both.
--
-- A list becomes a bitmap only after an addition, and a bitmap a list only after a removal, if the budget allows.

local partition = require("rows.partition")
local script = require("rows.script")

local call, pack, sub = redis.call, struct.pack, string.sub

local CHUNK_BYTES = 4 * 63 -- as in postings.lua

-- Sets the rows' bits to `value`. Returns how many that changed.
local function write_bits(key, rows, value)
  local changed = value == "1" and 0 or 1
  if type(rows) == "number" then
    return call("SETBIT", key, string.format("%d", rows), value) == changed and 1 or 0
  end
  local count = 0
  for _, was in ipairs(require("rows.bitmap").write(key, rows, value)) do
    count = was == changed and count + 1 or count
  end
  return count
end

return function(position, base, term, head, removed, added)
  local state = partition.state
  local longest = math.max(partition.leaf_size / 4, state.extent / 512) -- a longer list becomes a bitmap
  if #head % 4 == 2 then
    return head
  elseif #head % 4 == 1 then
    local key, count = base .. "bits:" .. term, struct.unpack("<I5", head)
    local width = call("STRLEN", key)
    if width == 0 then
      return require("indexes.tag.lists").lost(key)
    elseif width < state.width and script.has_time() then
      require("rows.bitmap").pad(key)
    end
    count = count - (removed and write_bits(key, removed, "0") or 0) + (added and write_bits(key, added, "1") or 0)
    if count == 0 then
      call("DEL", key)
      return ""
    end
    head = pack("<I5", count)
    local has_thinned = not added and count < longest / 4 and script.has_time()
    return has_thinned and require("indexes.tag.lists").from_bitmap(position, term, head) or head
  end
  if removed and head ~= "" then
    removed = type(removed) == "number" and { removed } or removed
    head = require("indexes.tag.lists").remove(position, term, head, removed)
  end
  if added and #head % 4 ~= 2 then
    local more = type(added) == "number" and pack("<I4", added) or require("rows.packing").pack(added)
    more = head ~= "" and string.find(more, sub(head, -4), 1, true) == 1 and sub(more, 5) or more
    if #head + #more < math.min(CHUNK_BYTES, 4 * longest) + 4 then
      return head .. more
    end
    return require("indexes.tag.lists").grow(position, term, head, more, longest)
  end
  return head
end
