-- Tests one row against an ordered index's plan nodes.

local keys = require("rows.keys")
local parts = require("rows.parts")

local test = { among = parts.has_any }

function test.span(node, entry, row)
  local key, high = parts.read(entry, row, node.position), node.high
  return key and not keys.less(key, node.low) and (not high or keys.less(key, high))
end

return test
