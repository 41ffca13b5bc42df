-- Evaluates a filter, which model/plan.py writes as nested arrays:
--
--   {"and", node...}  {"or", node...}  {"not", node}     an empty "and" is every row, an empty "or" none
--   {"span", position, low, high}       the sort key is at least `low` and, unless `high` is false, below it
--   {"among", position, keys}           the sort key is one of these
--   {"terms", position, terms}          the row has one of these terms
--   {"contains", position, needle}      the folded text holds the needle
--   {"word", position, word}            the text has this whole word
--   {"same", position, key, mark}       the text is exactly the one with this sort key and mark
--   {"known", bits, node}               `node`, already worked out in steps (see resolve.lua)
--
-- Each kind has two functions. `rows` asks the indexes, and returns a set and, if that may hold too many, a
-- node that its rows must still pass. `test` judges one row by its entry.

local bitmap = require("index.bitmap")
local entries = require("index.entries")
local keys = require("index.keys")
local order = require("index.order")
local partition = require("index.partition")
local postings = require("index.postings")
local rows = require("index.rows")
local script = require("index.script")
local text = require("index.text")

local filter = {}

local find_rows, tests = {}, {}

local SHORT_RUN = 64

function filter.test(node, entry, slot)
  return tests[node[1]](node, entry, slot)
end

-- Those of the slots whose rows pass. With `may_give_up`, it stays within the script's budget.
function filter.sift(slots, node, may_give_up)
  local loaded, test, kept = entries.load(slots), tests[node[1]], {}
  for i = 1, #slots do
    local slot = slots[i]
    if test(node, loaded[slot], slot) then
      kept[#kept + 1] = slot
    end
    if may_give_up and i % 8 == 0 then
      script.afford(0)
    end
  end
  return kept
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
  script.afford(2.5 * rows.count(set))
  script.note("checked row by row")
  return rows.of(filter.sift(rows.slots(set), doubt, true))
end

find_rows["and"] = function(node)
  local sets, unwanted, doubts, spans, painting_us = {}, {}, { "and" }, {}, 0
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
        painting_us = painting_us + order.painting_us()
      end
    end
  end
  script.afford(painting_us)
  local set = rows.intersect(sets)
  if unwanted[1] then
    set = rows.subtract(set, rows.unite(unwanted))
  end
  set.spans = spans -- no match lies outside these, which a sort on the same index can use
  return set, doubts[2] and doubts or nil
end

tests["and"] = function(node, entry, slot)
  for i = 2, #node do
    if not filter.test(node[i], entry, slot) then
      return false
    end
  end
  return true
end

-- Unites sets that have not been read yet, if there is time to read them.
local function unite(sets)
  if sets[2] then
    local us = 0
    for _, set in ipairs(sets) do
      us = us + (rows.is_listed(set) and 0.8 * set.count or set.index and order.painting_us() or 2 * bitmap.pass_us())
    end
    script.afford(us)
  end
  return rows.unite(sets)
end

find_rows["or"] = function(node)
  local sets = {}
  for i = 2, #node do
    script.afford(0)
    sets[i - 1] = filter.rows(node[i])
  end
  return unite(sets)
end

tests["or"] = function(node, entry, slot)
  for i = 2, #node do
    if filter.test(node[i], entry, slot) then
      return true
    end
  end
  return false
end

find_rows["not"] = function(node)
  return rows.subtract(rows.everything(), filter.rows(node[2]))
end

tests["not"] = function(node, entry, slot)
  return not filter.test(node[2], entry, slot)
end

local function span(position, low, high)
  return order.clip(rows.everything(), order.open(position), low, high)
end

function find_rows.span(node)
  return span(node[2], node[3], node[4])
end

function tests.span(node, entry, slot)
  local key, high = entries.part(entry, slot, node[2]), node[4]
  return key and not keys.less(key, node[3]) and (not high or keys.less(key, high))
end

function find_rows.among(node)
  if not node[3][2] then
    return span(node[2], node[3][1], node[3][1] .. keys.PAST)
  end
  script.afford(5 * #node[3])
  local index, slots, sets = order.open(node[2]), {}, {}
  for _, key in ipairs(node[3]) do
    local found = order.find(index, key, SHORT_RUN)
    if #found < SHORT_RUN then
      script.extend(slots, found)
    else
      sets[#sets + 1] = span(node[2], key, key .. keys.PAST)
    end
    script.afford(0)
  end
  sets[#sets + 1] = slots[1] and rows.of(slots)
  return unite(sets)
end

function find_rows.terms(node)
  script.afford(3 * #node[3])
  return unite(postings.sets(node[2], node[3]))
end

function tests.terms(node, entry, slot)
  if not node.wanted then
    node.wanted = {}
    for _, term in ipairs(node[3]) do
      node.wanted[term] = true
    end
  end
  local part = entries.part(entry, slot, node[2])
  if type(part) ~= "table" then
    return node.wanted[part or postings.NONE]
  end
  for i = 1, #part do
    if node.wanted[part[i]] then
      return true
    end
  end
  return false
end

tests.among = tests.terms

-- Corrects a set that came from a text index for the rows whose postings are not written yet.
local function settled(set, node)
  local unsettled = text.unsettled()
  if not unsettled then
    return set
  end
  local live = rows.intersect({ unsettled, { key = rows.key(rows.everything()) } })
  return rows.unite({ rows.subtract(set, unsettled), rows.of(filter.sift(rows.slots(live), node)) })
end

function find_rows.contains(node)
  local set, is_exact = text.candidates(node[2], node[3])
  return settled(set, node), not is_exact and node or nil
end

function tests.contains(node, entry, slot)
  local folded = entries.part(entry, slot, node[2] - 1)
  return folded and string.find(folded, node[3], 1, true)
end

function find_rows.word(node)
  return settled(postings.sets(node[2], { text.WORD .. node[3] })[1], node)
end

function tests.word(node, entry, slot)
  local part = entries.part(entry, slot, node[2])
  return part and string.find(part, " " .. node[3] .. " ", text.MARK_BYTES + 1, true)
end

function find_rows.same(node)
  return span(node[2] - 1, node[3], node[3] .. keys.PAST), node
end

function tests.same(node, entry, slot)
  local part = entries.part(entry, slot, node[2])
  return part and string.sub(part, 1, text.MARK_BYTES) == node[4] and entries.part(entry, slot, node[2] - 1) == node[3]
end

function find_rows.known(node)
  local key = partition.scratch()
  redis.call("SET", key, node[2])
  return { key = bitmap.combine("AND", { bitmap.widen(key), rows.key(rows.everything()) }, key) }
end

function tests.known(node, entry, slot)
  return filter.test(node[3], entry, slot)
end

return filter
