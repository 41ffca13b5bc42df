-- Tests one row against a text index's plan nodes (see __init__.py).
--
-- The row's part at the index's source is the sort key of its folded text. Its own part is a checksum of the exact
-- text, then hints to where the words are (see `hints` in terms.py).

local parts = require("rows.parts")

local byte, find, sub = string.byte, string.find, string.sub

local test = {}

local CHECKSUM_BYTES = 8

function test.contains(node, entry, row)
  local folded = entry[node.source]
  folded = folded == true and parts.read(entry, row, node.source) or folded -- spares each short text a call
  return folded and find(folded, node.needle, 1, true)
end

-- Whether the character that the byte at `at` belongs to is part of no word. It must be next to a word.
local function is_border(folded, at, part)
  local code = byte(folded, at)
  if at == 0 or code >= 254 then -- the start of the text, or an escaped control character
    return true
  elseif code < 128 then
    return not (code >= 48 and code <= 57 or code >= 97 and code <= 122)
  end
  while byte(folded, at) < 192 do
    at = at - 1
  end
  return find(part, string.match(folded, "^.[\128-\191]*", at), CHECKSUM_BYTES + 1, true) ~= nil
end

function test.word(node, entry, row)
  local folded = parts.read(entry, row, node.source)
  local from, to = find(folded or "", node.needle, 1, true)
  local part = from and parts.read(entry, row, node.position)
  if from and find(node.needle, "^[a-z][+#]*$") and find(part, " ", CHECKSUM_BYTES + 1, true) then
    return find(part, " " .. node.needle .. " ", CHECKSUM_BYTES + 1, true)
  end
  while from and not (is_border(folded, from - 1, part) and is_border(folded, to + 1, part)) do
    from, to = find(folded, node.needle, to + 1, true) -- a match that overlaps this one begins inside a word
  end
  return from
end

function test.same(node, entry, row)
  local part = parts.read(entry, row, node.position)
  local has_checksum = part and sub(part, 1, CHECKSUM_BYTES) == node.checksum
  return has_checksum and parts.read(entry, row, node.source) == node.needle
end

return test
