-- Tests one row against a text index's plan nodes.

local entries = require("rows.entries")
local parts = require("rows.parts")

local test = {}

function test.contains(node, entry, row)
  local folded = parts.read(entry, row, node.source)
  return folded and string.find(folded, node.needle, 1, true)
end

function test.word(node, entry, row)
  local part = parts.read(entry, row, node.position)
  return part and string.find(part, " " .. node.needle .. " ", entries.MARK_BYTES + 1, true)
end

function test.same(node, entry, row)
  local part = parts.read(entry, row, node.position)
  local has_checksum = part and string.sub(part, 1, entries.MARK_BYTES) == node.checksum
  return has_checksum and parts.read(entry, row, node.source) == node.needle
end

return test
