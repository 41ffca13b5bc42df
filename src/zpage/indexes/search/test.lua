-- Tests one row against a search (see Matching in __init__.py). Its part is its analysed text (see analysis.py).

local parts = require("rows.parts")
local script = require("rows.script")

local test = {}

local MOST_SCANS = 64 -- after this many searches of one text, it is quicker to make a set of its words

local scans, words = {}, {}

local function contains(text, needle)
  scans[text] = (scans[text] or 0) + 1
  if scans[text] <= MOST_SCANS or not string.find(needle, "^ [^ ]+ $") then
    script.spend(0.3 + #text / 500)
    return string.find(text, needle, 1, true)
  elseif not words[text] then
    words[text] = {}
    for word in string.gmatch(text, "[^ ]+") do
      words[text][word] = true
    end
    script.spend(#text / 20)
  end
  script.spend(0.6)
  return words[text][string.sub(needle, 2, -2)]
end

local function has_any(needles, entry, row)
  for position, wanted in pairs(needles) do
    local text = parts.read(entry, row, position)
    for i = 1, text and #wanted or 0 do
      if contains(text, wanted[i]) then
        return true
      end
    end
  end
  return false
end

function test.matching(node, entry, row)
  for _, needles in ipairs(node.needed) do
    if not has_any(needles, entry, row) then
      return false
    end
  end
  for _, needles in ipairs(node.unwanted) do
    if has_any(needles, entry, row) then
      return false
    end
  end
  return true
end

return test
