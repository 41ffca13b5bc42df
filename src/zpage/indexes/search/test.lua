-- Tests one row against a search (see nodes.py). Its part is its analysed text (see analysis.py).

local parts = require("rows.parts")
local script = require("rows.script")

local test = {}

local function has_any(needles, entry, row)
  for position, wanted in pairs(needles) do
    local text = parts.read(entry, row, position)
    for i = 1, text and #wanted or 0 do
      script.spend(0.2 + #text / 500)
      if string.find(text, wanted[i], 1, true) then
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
