-- Reading a text index: postings of every run of one to three characters, and of every word.
--
-- A Text field has two parts in an entry. The one before the index's position is the sort key of the folded
-- text. The one at it is a mark of the exact text (8 bytes), then the distinct words between spaces.

local entries = require("rows.entries")
local partition = require("rows.partition")
local postings = require("indexes.tag.postings")
local rowset = require("rows.rowset")
local unsettled = require("indexes.tag.unsettled")

local text = { WORD = "\255" }

local CHARACTER = "[\1-\127\194-\244][\128-\191\254\255]*"
local MOST_GRAMS, FEW_CANDIDATES = 8, 16
local ROWS_PER_CHECK = 8 -- how many of a list can be read in the time that checking one row's text takes

-- Calls `visit` with each gram of at least `shortest` characters.
function text.each_gram(folded, shortest, visit)
  local last_one, last_two
  for character in string.gmatch(folded, CHARACTER) do
    local pair = last_one and last_one .. character
    if last_two then
      visit(last_two .. character)
    end
    if shortest == 1 then
      visit(character)
      if pair then
        visit(pair)
      end
    end
    last_one, last_two = character, pair
  end
end

function text.each_word(words, visit)
  for word in string.gmatch(words, "[^ ]+") do
    visit(text.WORD .. word)
  end
end

-- The folded text and the words of an entry, or nil if it has no text.
function text.of(entry, row, position)
  local part = entries.part(entry, row, position)
  if part then
    return entries.part(entry, row, partition.sources[position]), string.sub(part, entries.MARK_BYTES + 1)
  end
end

-- The rows that may hold the needle, and whether they all do. One of up to three characters is one posting.
local function candidates(position, needle)
  local grams, seen, count = {}, {}, 0
  text.each_gram(needle, 3, function(gram)
    count = count + 1
    grams[#grams + 1] = not seen[gram] and gram or nil
    seen[gram] = true
  end)
  if count <= 1 then
    return postings.sets(position, { needle })[1], true
  end
  local sets = postings.sets(position, grams)
  table.sort(sets, function(left, right)
    return left.count < right.count
  end)
  -- From the rarest gram on, for as long as narrowing costs less than checking the rows that it would spare.
  local set, bitmaps = sets[1], {}
  for i = 2, math.min(#sets, MOST_GRAMS) do
    if set.count <= FEW_CANDIDATES then
      return set, false
    elseif not (rowset.is_listed(set) and rowset.is_listed(sets[i])) then
      bitmaps[#bitmaps + 1] = sets[i]
    elseif sets[i].count < ROWS_PER_CHECK * set.count then
      set = require("rows.algebra").intersect({ set, sets[i] })
    end
  end
  return bitmaps[1] and require("rows.algebra").intersect({ set, unpack(bitmaps) }) or set, false
end

-- These two answer the filter's "contains" and "word" (see find.lua).

function text.contains(node)
  local set, is_exact = candidates(node.position, node.needle)
  return unsettled.correct(set, node), not is_exact and node or nil
end

function text.word(node)
  return unsettled.correct(postings.sets(node.position, { text.WORD .. node.needle })[1], node)
end

return text
