-- Evaluates a filter, which model/plan.py writes as nested arrays:
--
--   {"and", node...}  {"or", node...}  {"not", node}     an empty "and" is every row, an empty "or" none
--   {"span", position, low, high}       the sort key is at least `low` and, unless `high` is false, below it
--   {"among", position, keys}           the sort key is one of these
--   {"terms", position, terms}          the row has one of these terms
--   {"contains", position, needle}      the folded text holds the needle
--   {"word", position, word}            the text has this whole word
--   {"same", position, key, mark}       the text is exactly the one with this sort key and mark
--   {"known", bits, node, writes}       `node`, worked out in steps (see resolve.lua) from when state.writes was this
--   {"abridged", node, rulings}         `node` with its long lists cut down, which is right only for rows that have
--                                       none but the ruled terms. `rulings` is a list of {position, terms}.
--
-- Each kind has a function here that asks the indexes. It returns a set and, if that may hold too many, a node
-- that its rows must still pass in judge.lua.

local keys = require("index.keys")
local order = require("index.order")
local partition = require("index.partition")
local rows = require("index.rows")
local script = require("index.script")

local filter = {}

local find_rows = {}

local SHORT_RUN = 64

-- The estimated cost of turning a span into a bitmap.
local function painting_us()
  return 50 + 30 * partition.pass_us()
end

function filter.candidates(node)
  if partition.state.rows == 0 then
    return rows.of({})
  end
  return find_rows[node[1]](node)
end

function filter.rows(node)
  local set, doubt = filter.candidates(node)
  if not doubt then
    return set
  end
  script.afford(2 * rows.count(set))
  script.note("checked row by row")
  return rows.of((require("index.judge").sift(rows.slots(set), doubt, "give up")))
end

find_rows["and"] = function(node)
  if not node[2] then
    return rows.everything()
  end
  local sets, unwanted, doubts, spans, us = {}, {}, { "and" }, {}, 0
  for i = 2, #node do
    script.afford(0)
    local child = node[i]
    if child[1] == "not" then
      unwanted[#unwanted + 1] = filter.rows(child[2])
    else
      local set, doubt = filter.candidates(child)
      if set.count and set.count <= rows.few() then
        return set, node
      end
      sets[#sets + 1], doubts[#doubts + 1] = set, doubt
      if set.index then
        spans[set.index] = set
        us = us + painting_us()
      end
    end
  end
  script.afford(us)
  local algebra = require("index.algebra")
  local set = algebra.intersect(sets)
  if unwanted[1] then
    set = algebra.subtract(set, algebra.unite(unwanted))
  end
  set.spans = spans -- no match lies outside these, which a sort on the same index can use
  return set, doubts[2] and doubts or nil
end

-- Unites sets that have not been read yet, if there is time to read them.
local function unite(sets)
  if #sets == 1 then
    return sets[1]
  end
  local us = 0
  for _, set in ipairs(sets) do
    us = us + (rows.is_listed(set) and 0.8 * set.count or set.index and painting_us() or 2 * partition.pass_us())
  end
  script.afford(us)
  return require("index.algebra").unite(sets)
end

find_rows["or"] = function(node)
  local sets = {}
  for i = 2, #node do
    script.afford(0)
    sets[i - 1] = filter.rows(node[i])
  end
  return unite(sets)
end

find_rows["not"] = function(node)
  return require("index.algebra").subtract(rows.everything(), filter.rows(node[2]))
end

local function span(position, low, high)
  script.spend(4)
  return order.clip(rows.everything(), order.open(position), low, high)
end

function find_rows.span(node)
  return span(node[2], node[3], node[4])
end

function find_rows.among(node)
  if not node[3][2] then
    return span(node[2], node[3][1], node[3][1] .. keys.PAST)
  end
  script.afford(4 * #node[3])
  local index, members, sets, most = order.open(node[2]), {}, {}, tostring(SHORT_RUN)
  for _, key in ipairs(node[3]) do
    local found = order.find(index, key, most)
    if #found < 2 then
      members[#members + 1] = found[1]
    else
      script.spend(0.4 * #found)
      script.afford(0)
      if #found < SHORT_RUN then
        script.extend(members, found)
      else
        sets[#sets + 1] = span(node[2], key, key .. keys.PAST)
      end
    end
  end
  sets[#sets + 1] = members[1] and rows.of(order.to_slots(members))
  return unite(sets)
end

function find_rows.terms(node)
  script.afford(3 * #node[3])
  local set = unite(require("index.postings").sets(node[2], node[3]))
  return partition.state.tags_wait and require("index.unsettled").correct(set, node) or set
end

function find_rows.contains(node)
  script.spend(5 + 0.5 * #node[3])
  return require("index.text").containing(node)
end

function find_rows.word(node)
  return require("index.text").with_word(node)
end

function find_rows.same(node)
  return span(node[2] - 1, node[3], node[3] .. keys.PAST), node
end

function find_rows.abridged(node)
  return rows.everything(), node
end

function find_rows.known(node)
  local bitmap, key = require("index.bitmap"), partition.scratch()
  redis.call("SET", key, node[2])
  return { key = bitmap.combine("AND", { bitmap.widen(key), rows.key(rows.everything()) }, key) }
end

return filter
