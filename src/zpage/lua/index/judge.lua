-- Tests single rows against a filter (see filter.lua), by their entries.

local entries = require("index.entries")
local keys = require("index.keys")
local script = require("index.script")

local judge = {}

local tests = {}

function judge.passes(node, entry, slot)
  return tests[node[1]](node, entry, slot)
end

-- Those of the slots whose rows pass. With `may_give_up`, it stays within the script's budget.
function judge.sift(slots, node, may_give_up)
  local packed, test, decode, kept = entries.packed(slots), tests[node[1]], cmsgpack.unpack, {}
  script.spend(0.7 * #slots)
  for i = 1, #slots do
    if test(node, { decode(packed[i]) }, slots[i]) then
      kept[#kept + 1] = slots[i]
    end
    if may_give_up and i % 8 == 0 then
      script.afford(0)
    end
  end
  return kept
end

tests["and"] = function(node, entry, slot)
  for i = 2, #node do
    if not judge.passes(node[i], entry, slot) then
      return false
    end
  end
  return true
end

tests["or"] = function(node, entry, slot)
  for i = 2, #node do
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
  local key, high = entries.part(entry, slot, node[2]), node[4]
  return key and not keys.less(key, node[3]) and (not high or keys.less(key, high))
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
  local folded = entries.part(entry, slot, node[2] - 1)
  return folded and string.find(folded, node[3], 1, true)
end

function tests.word(node, entry, slot)
  local part = entries.part(entry, slot, node[2])
  return part and string.find(part, " " .. node[3] .. " ", entries.MARK_BYTES + 1, true)
end

function tests.same(node, entry, slot)
  local part = entries.part(entry, slot, node[2])
  local has_mark = part and string.sub(part, 1, entries.MARK_BYTES) == node[4]
  return has_mark and entries.part(entry, slot, node[2] - 1) == node[3]
end

function tests.known(node, entry, slot)
  return judge.passes(node[3], entry, slot)
end

return judge
