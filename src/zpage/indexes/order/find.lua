-- Finds the rows for an ordered index's plan nodes: Span and Among.

local keys = require("rows.keys")
local order = require("indexes.order.members")
local rowset = require("rows.rowset")
local script = require("rows.script")
local spans = require("indexes.order.spans")

local find = {}

local SHORT_RUN = 64

local function span(position, low, high)
  script.spend(4)
  return spans.clip(rowset.everything(), order.open(position), low, high)
end

function find.span(node)
  return span(node.position, node.low, node.high)
end

function find.among(node)
  if not node.keys[2] then
    return span(node.position, node.keys[1], node.keys[1] .. keys.PAST)
  end
  script.afford(4 * #node.keys)
  local index, members, sets, most = order.open(node.position), {}, {}, tostring(SHORT_RUN)
  for _, key in ipairs(node.keys) do
    local found = order.find(index, key, most)
    if #found < 2 then
      members[#members + 1] = found[1]
    else
      script.spend(0.4 * #found)
      script.afford(0)
      if #found < SHORT_RUN then
        script.extend(members, found)
      else
        sets[#sets + 1] = span(node.position, key, key .. keys.PAST)
      end
    end
  end
  sets[#sets + 1] = members[1] and rowset.of(order.to_rows(members))
  return require("rows.algebra").unite_in_time(sets)
end

return find
