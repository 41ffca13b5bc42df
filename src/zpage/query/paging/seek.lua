-- Finds the n-th rows of a set in the order of one index, without visiting the rows before them.
--
-- It cuts the set in two at a fence. One BITCOUNT says which side holds the wanted rows, and it goes on
-- with that side, until the rest can be sorted or read off the sorted set. The first cuts guess that the
-- matches are spread evenly, which ends the search in two or three. Once a guess is poor, as when the
-- filter is correlated with the sort, it halves the leaves instead: one cut for each slice at most.

local bitmap = require("rows.bitmap")
local entries = require("rows.entries")
local order = require("indexes.order.members")
local partition = require("rows.partition")
local rowset = require("rows.rowset")
local script = require("rows.script")
local slices = require("indexes.order.slices")
local spans = require("indexes.order.spans")

local ceil, floor, max, min = math.ceil, math.floor, math.max, math.min

local seek = {}

local SPARSE = 10 -- ranks for each match

-- A "stretch" is {key, count, from, to}: a bitmap of `count` rows, all between two ranks of the index. Once it
-- has to be cut, it also has the first_leaf and last_leaf that they can be in. If it `is_rough`, its ranks are
-- only estimates. Sparse matches lose little by that, and each exact rank is two searches of a sorted set.

-- How many matches lie between the wanted rows and the nearer end.
local function distance(stretch, skip, wanted)
  return min(skip, stretch.count - skip - wanted)
end

-- Reads members from the nearer end of the stretch and tests their bits. Gives up (nil) after `most`.
local function walk(index, stretch, skip, wanted, most)
  local from, to, key, call, row_of = stretch.from, stretch.to, stretch.key, redis.call, order.row_of
  local backwards = skip > stretch.count - skip - wanted
  local found, per_match = {}, (to - from) / stretch.count
  local needed = wanted + (backwards and stretch.count - skip - wanted or skip)
  while most > 0 and from < to do
    local size = min(ceil((needed + needed ^ 0.5 / 2) * per_match) + 4, most, to - from)
    local start = backwards and to - size or from
    local members = order.members(index, start, start + size)
    script.spend(0.5 * size)
    for i = backwards and size or 1, backwards and 1 or size, backwards and -1 or 1 do
      local row = row_of(members[i])
      if call("GETBIT", key, row) == 1 then
        found[#found + 1], needed = needed <= wanted and row + 0 or nil, needed - 1
        if needed == 0 then
          return backwards and script.reverse(found) or found
        end
      end
    end
    from, to, most = backwards and from or from + size, backwards and start or to, most - size
  end
end

-- The leaf in (low, high] that ends in the most zero bits. A cut there reads the fewest slices.
local function roundest(low, high)
  local unit = 2 ^ (slices.bit_length(bit.bxor(low, high)) - 1)
  return floor(high / unit) * unit
end

local function is_sparse(stretch)
  return stretch.to - stretch.from > SPARSE * stretch.count
end

local function per_leaf(stretch)
  return (stretch.to - stretch.from) / (stretch.last_leaf + 1 - stretch.first_leaf)
end

-- Guesses the leaf just past the wanted rows, counting from the nearer end and assuming evenly spread matches.
local function guess(index, stretch, skip, wanted)
  local is_from_start, reach = skip == distance(stretch, skip, wanted), distance(stretch, skip, wanted) + wanted
  local per_match, spread = (stretch.to - stretch.from) / stretch.count, reach ^ 0.5
  local ranks = ceil((reach + 0.75 * spread + 1) * per_match)
  local rank = is_from_start and stretch.from + ranks or stretch.to - ranks
  rank = max(stretch.from, min(rank, stretch.to - 1))
  local leaf = stretch.is_rough and stretch.first_leaf + floor((rank - stretch.from) / per_leaf(stretch))
    or slices.leaf_at(index, rank)
  local slack = floor(spread * per_match * index.leaves / index.count)
  leaf = is_from_start and roundest(leaf, leaf + 1 + slack) or leaf > slack and roundest(leaf - 1 - slack, leaf) or leaf
  return max(stretch.first_leaf + 1, min(leaf, stretch.last_leaf))
end

local search

-- Cuts the stretch at the start of a leaf, and goes on with the side or sides that hold wanted rows.
local function cut(index, stretch, leaf, skip, wanted, trusts_guesses, found)
  local depth = slices.bit_length(bit.bxor(stretch.first_leaf, stretch.last_leaf))
  local key, is_rough = slices.from_leaf(index, leaf, stretch.key, depth), is_sparse(stretch)
  local fence = is_rough and stretch.from + (leaf - stretch.first_leaf) * per_leaf(stretch) or slices.start(index, leaf)
  local upper = { key = key, count = bitmap.count(key), from = fence, to = stretch.to, is_rough = is_rough }
  upper.first_leaf, upper.last_leaf = leaf, stretch.last_leaf
  local lower = { count = stretch.count - upper.count, from = stretch.from, to = fence, is_rough = is_rough }
  lower.first_leaf, lower.last_leaf = stretch.first_leaf, leaf - 1

  local function descend(side, side_skip, side_wanted)
    local is_nearer = distance(side, side_skip, side_wanted) <= distance(stretch, skip, wanted) / 2 - 1
    local was_good = is_nearer or side.count <= stretch.count / 2
    search(index, side, side_skip, side_wanted, trusts_guesses and was_good, found)
  end
  local lower_wanted = max(0, min(wanted, lower.count - skip))
  if lower_wanted > 0 then
    lower.key = bitmap.combine("XOR", { stretch.key, upper.key }, lower_wanted == wanted and upper.key or nil)
    descend(lower, skip, lower_wanted)
  end
  if lower_wanted < wanted then
    descend(upper, max(0, skip - lower.count), wanted - lower_wanted)
  end
end

function search(index, stretch, skip, wanted, trusts_guesses, found)
  local cut_us = partition.leaf_size / 6 + 12 * (partition.pass_us() - 1)
  local is_few, affordable = stretch.count <= wanted + cut_us / 2.5, 1.5 * cut_us + 4 * wanted
  local share = (distance(stretch, skip, wanted) + wanted) / stretch.count -- of its ranks, that a walk would read
  local may_walk = stretch.first_leaf == stretch.last_leaf or share * (stretch.to - stretch.from) <= affordable
  if stretch.is_rough and not is_few and (may_walk or not is_sparse(stretch)) then
    stretch.from, stretch.to = slices.start(index, stretch.first_leaf), slices.start(index, stretch.last_leaf + 1)
    stretch.is_rough = false
  end
  local from, to = stretch.from, stretch.to
  if stretch.count == to - from and not stretch.is_rough then
    script.note("read by rank")
    return script.extend(found, order.rows(index, from + skip, from + skip + wanted))
  elseif is_few then
    script.note("sorted the last few")
    local rows = bitmap.rows(stretch.key, 0, stretch.count)
    local sorts = { { index.position, false }, { entries.ID, false } }
    return require("query.paging.sorting").window(rows, sorts, 1, skip, wanted, found)
  end

  local expected = share * (to - from)
  local rows = trusts_guesses and expected <= affordable and walk(index, stretch, skip, wanted, ceil(2 * affordable))
  if not rows then
    stretch.first_leaf = stretch.first_leaf or (from > 0 and slices.leaf_at(index, from) or 0)
    stretch.last_leaf = stretch.last_leaf or (to < index.count and slices.leaf_at(index, to - 1) or index.leaves - 1)
    if stretch.first_leaf == stretch.last_leaf then
      rows = walk(index, stretch, skip, wanted, math.huge) or partition.damaged(index.members)
    end
  end
  if rows then
    script.note("walked the order")
    return script.extend(found, rows)
  end

  trusts_guesses = trusts_guesses and expected > affordable
  script.note(trusts_guesses and "cut at a guess" or "cut in half")
  local leaf = trusts_guesses and guess(index, stretch, skip, wanted) or roundest(stretch.first_leaf, stretch.last_leaf)
  return cut(index, stretch, leaf, skip, wanted, trusts_guesses, found)
end

-- The `wanted` rows after the first `skip`, of a set that has enough.
function seek.rows(set, index, skip, wanted)
  local bounds = spans.bounds(set, index) or { from = 0, to = index.count }
  local stretch, found = { count = set.count, from = bounds.from, to = bounds.to }, {}
  stretch.key = set.count < bounds.to - bounds.from and rowset.key(set)
  search(index, stretch, skip, wanted, true, found)
  return found
end

return seek
