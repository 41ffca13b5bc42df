-- A tag index's way of counting the matches by value (see query/columns/ways.lua).

local algebra = require("rows.algebra")
local bitmap = require("rows.bitmap")
local entries = require("rows.entries")
local partition = require("rows.partition")
local postings = require("indexes.tag.postings")
local rowset = require("rows.rowset")
local script = require("rows.script")

local TERM_US, BIT_US = 1, 0.2

local ways = {}

local both

local function count_among(matches, posting)
  if rowset.is_listed(posting) then
    return #algebra.among(matches, rowset.rows(posting))
  end
  both = bitmap.combine("AND", { rowset.key(matches), rowset.key(posting) }, both) -- reusing one key is quicker
  return bitmap.count(both)
end

-- Intersects the matches with each posting. It goes on from HSCAN's cursor and the terms that are left over.
function ways.postings(matches, read, at, _, counts)
  local index, least = postings.open(read.positions[1]), read.least or 1
  local cursor, left = unpack(at or { "0", {} })
  local found = {}
  if left[1] then
    for i, head in ipairs(script.call("HMGET", index.heads, left)) do
      found[2 * i - 1], found[2 * i] = left[i], head
    end
  else
    cursor, found = unpack(redis.call("HSCAN", index.heads, cursor, "COUNT", partition.leaf_size))
  end
  script.spend(5 + TERM_US * #found / 2)
  left = {}
  for i = 1, #found, 2 do
    local term, head = found[i], found[i + 1]
    local count = head and term ~= entries.NO_TERM and postings.count(head) or 0
    if count >= least and not matches.is_everything then
      if i == 1 or script.has_time() then
        count = count_among(matches, postings.set(index, term, head))
      else
        left[#left + 1], count = term, 0
      end
    end
    counts[term] = count >= least and count or nil
  end
  return (cursor ~= "0" or left[1]) and { cursor, left } or nil
end

local function estimate(matches, read, costs)
  local state = partition.state
  local terms = state.sizes[read.positions[1]]
  local filtering_us = 2 * TERM_US * terms + math.min(6 * partition.pass_us() * terms, BIT_US * state.rows)
  if not state.backlog then -- with a backlog, the postings are incomplete
    costs.postings = TERM_US * terms + (matches.is_everything and 0 or filtering_us)
  end
end

return { ways = ways, estimate = estimate }
