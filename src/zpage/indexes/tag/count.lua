-- Counts the matches in each of a tag index's postings (see indexes/kind.py).

local bitmap = require("rows.bitmap")
local entries = require("rows.entries")
local partition = require("rows.partition")
local postings = require("indexes.tag.postings")
local rowset = require("rows.rowset")

local count = {}

local TERM_US, BIT_US = 1, 0.2

local both

local function count_among(matches, posting)
  if rowset.is_listed(posting) then
    return #require("rows.algebra").among(matches, rowset.rows(posting))
  end
  both = bitmap.combine("AND", { rowset.key(matches), rowset.key(posting) }, both) -- reusing one key is quicker
  return bitmap.count(both)
end

function count.estimate_us(matches, position)
  local state, terms = partition.state, partition.state.sizes[position]
  if state.backlog then -- the postings are incomplete
    return math.huge
  end
  local filtering_us = 2 * TERM_US * terms + math.min(6 * partition.pass_us() * terms, BIT_US * state.rows)
  return TERM_US * terms + (matches.is_everything and 0 or filtering_us)
end

function count.by_value(matches, position)
  local index, counts = postings.open(position), {}
  local heads = redis.call("HGETALL", index.heads)
  for i = 1, #heads, 2 do
    local term, head = heads[i], heads[i + 1]
    if term ~= entries.NO_TERM then
      local posting = postings.set(index, term, head)
      local found = matches.is_everything and posting.count or count_among(matches, posting)
      counts[term] = found > 0 and found or nil
    end
  end
  return counts
end

return count
