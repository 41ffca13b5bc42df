-- Cuts a row's tags into pieces whose postings can be written, or checked, one at a time (see backlog.lua).

local entries = require("rows.entries")
local parts = require("rows.parts")

local tag_pieces = {}

local TAGS_PER_PIECE = 200

-- Returns the pieces, and their bytes. A long list comes in pieces already, so its tags are not decoded here.
function tag_pieces.cut(entry, row, position)
  local part, bytes = entries.part(entry, row, position), 0
  local pieces = parts.runs(part)
  if not pieces then
    local terms = parts.keys(part)
    pieces = {}
    for first = 1, #terms, TAGS_PER_PIECE do
      pieces[#pieces + 1] = cmsgpack.pack({ unpack(terms, first, math.min(first + TAGS_PER_PIECE - 1, #terms)) })
    end
  end
  for i, run in ipairs(pieces) do
    pieces[i], bytes = { tags = run }, bytes + #run
  end
  return pieces, bytes
end

-- Calls `visit` with each term of a piece, and returns how much work that stands for.
function tag_pieces.each_term(piece, visit)
  local terms = cmsgpack.unpack(piece.tags)
  for i = 1, #terms do
    visit(terms[i])
  end
  return 1.5 * #terms + #piece.tags / 100
end

return tag_pieces
