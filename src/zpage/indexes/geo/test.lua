-- Tests one row against the plan nodes of an index of places: Placed and Within.

local cos, sin = math.cos, math.sin

local test = {}

local HALF_RADIAN = math.pi / 360

-- Whether a Within node's region (see __init__.py) holds a place.
function test.holds(node, lat, lon)
  local boxes, circle = node.boxes, node.circle
  for i = 1, #boxes do
    local box = boxes[i]
    if lat >= box[1] and lat <= box[2] and lon >= box[3] and lon <= box[4] then
      if not circle then
        return true
      end
      node.cosine = node.cosine or cos(circle[1] * 2 * HALF_RADIAN)
      local along, across = sin((lat - circle[1]) * HALF_RADIAN), sin((lon - circle[2]) * HALF_RADIAN)
      return along * along + node.cosine * cos(lat * 2 * HALF_RADIAN) * across * across <= circle[3]
    end
  end
  return false
end

function test.placed(node, entry)
  return entry[node.position]
end

function test.within(node, entry)
  local part = entry[node.position]
  return part and test.holds(node, struct.unpack("<dd", part))
end

return test
