-- Cuts a text into pieces whose postings can be written, or checked, one at a time (see backlog.lua).

local text = require("indexes.text.text")

local text_pieces = {}

local function cut(pieces, field, whole, step, boundary, overlap)
  local from = 1
  while from do
    local next_from = string.find(whole, boundary, from + step)
    local stop = next_from and string.find(whole, boundary, next_from + overlap)
    pieces[#pieces + 1] = { [field] = string.sub(whole, from, (stop or 0) - 1) }
    from = stop and next_from
  end
end

-- Returns pieces of about this much work each, and the length of the text. Two may share a term.
function text_pieces.cut(entry, row, position, work)
  local pieces, step, folded, words = {}, math.ceil(work), text.of(entry, row, position)
  if not folded then
    return pieces, 0
  end
  cut(pieces, "folded", folded, step, "[\1-\127\194-\244]", 8) -- two more characters, for the grams that cross the cut
  cut(pieces, "words", words, step, " ", 0)
  return pieces, #folded
end

-- Calls `visit` with each term of a piece, and returns how much work that stands for.
function text_pieces.each_term(piece, visit)
  if piece.folded then
    text.each_gram(piece.folded, 1, visit)
    return #piece.folded
  end
  text.each_word(piece.words, visit)
  return math.min(#piece.words / 2, 2000)
end

return text_pieces
