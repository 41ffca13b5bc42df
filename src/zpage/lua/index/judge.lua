-- Tests single rows against a filter (see filter.lua), by their entries.

local entries = require("index.entries")
local keys = require("index.keys")
local partition = require("index.partition")
local script = require("index.script")

local judge = {}

local tests = {}
local is_sifting = false
local long_lists

-- A row's part. Each condition pays for looking through a long one.
local function part_of(entry, slot, position)
  local part = entry[position]
  if part == true then
    part = entries.part(entry, slot, position)
    script.spend(#part / 400)
  end
  return part
end

local function as_set(list)
  local set = {}
  for i = 1, #list do
    set[list[i]] = true
  end
  return set
end

-- The terms of a long part as a set, and as a list.
local function long_terms(part)
  long_lists = long_lists or {}
  if not long_lists[part] then
    local terms = require("index.postings").terms(part)
    long_lists[part] = { as_set(terms), terms }
  end
  return unpack(long_lists[part])
end

-- Many conditions can outlast the budget on a single row, and the client can ask for them one by one.
local function count_condition(place)
  if place % 8 == 0 then
    script.spend(3)
    if is_sifting then
      script.afford(-script.budget_us)
    end
  end
end

function judge.passes(node, entry, slot)
  return tests[node[1]](node, entry, slot)
end

-- Those of the slots whose rows pass, and how many it looked at. `when_late` says what to do at the end of the
-- script's budget: "give up", "stop", or nil to go on.
function judge.sift(slots, node, when_late)
  local packed, test, decode, kept = entries.packed(slots), tests[node[1]], cmsgpack.unpack, {}
  script.spend(0.7 * #slots)
  is_sifting = when_late
  for i = 1, #slots do
    if test(node, { decode(packed[i]) }, slots[i]) then
      kept[#kept + 1] = slots[i]
    end
    if when_late and i < #slots and not script.has_time() then
      return when_late == "stop" and kept or script.fail("too_long"), i
    end
  end
  is_sifting = false
  return kept, #slots
end

tests["and"] = function(node, entry, slot)
  for i = 2, #node do
    count_condition(i)
    if not judge.passes(node[i], entry, slot) then
      return false
    end
  end
  return true
end

tests["or"] = function(node, entry, slot)
  for i = 2, #node do
    count_condition(i)
    if judge.passes(node[i], entry, slot) then
      return true
    end
  end
  return false
end

tests["not"] = function(node, entry, slot)
  return not judge.passes(node[2], entry, slot)
end

function tests.span(node, entry, slot)
  local key, high = part_of(entry, slot, node[2]), node[4]
  return key and not keys.less(key, node[3]) and (not high or keys.less(key, high))
end

function tests.terms(node, entry, slot)
  local part = part_of(entry, slot, node[2])
  if type(part) == "string" and #part > entries.LONG_BYTES then
    local held, terms = long_terms(part)
    if #node[3] < #terms then
      for _, term in ipairs(node[3]) do
        if held[term] then
          return true
        end
      end
      return false
    end
    part = terms
  end
  node.wanted = node.wanted or as_set(node[3])
  if type(part) ~= "table" then
    return node.wanted[part or entries.NO_TERM]
  end
  for i = 1, #part do
    if node.wanted[part[i]] then
      return true
    end
  end
  return false
end

tests.among = tests.terms

function tests.contains(node, entry, slot)
  local folded = part_of(entry, slot, node[2] - 1)
  return folded and string.find(folded, node[3], 1, true)
end

function tests.word(node, entry, slot)
  local part = part_of(entry, slot, node[2])
  return part and string.find(part, " " .. node[3] .. " ", entries.MARK_BYTES + 1, true)
end

function tests.same(node, entry, slot)
  local part = part_of(entry, slot, node[2])
  local has_mark = part and string.sub(part, 1, entries.MARK_BYTES) == node[4]
  return has_mark and part_of(entry, slot, node[2] - 1) == node[3]
end

function tests.known(node, entry, slot)
  return node[4] == partition.state.writes or judge.passes(node[3], entry, slot)
end

-- A row with a term that the client has not ruled on cannot be judged yet: see partition.expect_rulings.
function tests.abridged(node, entry, slot)
  local is_covered = true
  for _, ruling in ipairs(node[3]) do
    local position = ruling[1]
    ruling.terms = ruling.terms or as_set(ruling[2])
    for _, term in ipairs(require("index.postings").terms(part_of(entry, slot, position))) do
      if not ruling.terms[term] then
        is_covered = false
        partition.ask_ruling(position, term)
      end
    end
  end
  return is_covered and judge.passes(node[2], entry, slot)
end

return judge
