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

return large
