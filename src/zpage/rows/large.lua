-- Moves large records without copying them. Lua hashes every byte of each string that it makes, so packing or
-- unpacking a record of 16 MiB costs as much again as reading or writing it.

local large = {}

-- Puts the strings that came as arguments of their own, from ARGV[4] on, at their paths in the request.
function large.restore(request, paths)
  for i, path in ipairs(paths) do
    local holder = request
    for depth = 1, #path - 1 do
      holder = holder[path[depth]]
    end
    holder[path[#path]] = ARGV[3 + i]
  end
end

-- Adds strings to `pieces` that are the MessagePack of the value, once the client has joined them.
function large.pack(value, pieces)
  if type(value) == "table" then
    pieces[#pieces + 1] = struct.pack(">BI4", 0xdd, #value)
    for _, item in ipairs(value) do
      large.pack(item, pieces)
    end
  elseif type(value) == "string" then
    pieces[#pieces + 1], pieces[#pieces + 2] = struct.pack(">BI4", 0xdb, #value), value
  else
    pieces[#pieces + 1] = cmsgpack.pack(value)
  end
  return pieces
end

-- The MessagePack of a list, as a piece for each item. With `is_last_large`, the last is not copied.
function large.pack_each(items, is_last_large)
  local header, last = struct.pack(">BH", 0xdc, #items), is_last_large and table.remove(items)
  for i = #items, 1, -1 do
    items[i + 1] = cmsgpack.pack(items[i])
  end
  items[1] = header
  return last and large.pack(last, items) or items
end

return large
