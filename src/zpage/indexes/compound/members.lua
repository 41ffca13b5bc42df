-- The members of a compound index. __init__.py describes their keys.
--
--   members   a sorted set, all scores 0, of: key, id key, row in decimal, a byte that counts those digits
--
-- The layout's `compounds` has, by position, the positions of the sources: negative where the field descends.

local entries = require("rows.entries")
local order = require("indexes.order.members")
local partition = require("rows.partition")
local script = require("rows.script")

local compound = {}

-- Each key's inverse is made when it is first needed. The inverted fields are mostly leading ones, with few values.
local inverses = setmetatable({}, {
  __index = function(inverses, key)
    script.spend(#key / 20)
    inverses[key] = #key == 1 and string.char(255 - string.byte(key)) or string.gsub(key, ".", inverses)
    return inverses[key]
  end,
})

-- A row's key, and whether every field has a value. Nil if there is no entry, or the build has not reached it.
function compound.key(position, entry, row)
  if not entry or entry[position] == nil then
    return nil
  end
  local sources, key, is_whole = partition.compounds[position], "", true
  local is_backward = sources[#sources] < 0
  for i = 1, #sources do
    local descends = sources[i] < 0
    local part = entries.part(entry, row, descends and -sources[i] or sources[i])
    if part then
      key = key .. "\2" .. (descends == is_backward and part or inverses[part])
    else
      key, is_whole = key .. (is_backward and "\1" or "\3"), false
    end
  end
  return key, is_whole
end

-- Returns the key that a row is about to take in a unique index, or false if it has it already or lacks a value.
function compound.new_key(position, entry, row)
  local key, is_whole = compound.key(position, entry, row)
  return is_whole and not (row and key == compound.key(position, entries.get(row), row)) and key
end

-- The first `most` rows that have this key.
function compound.holders(position, key, most)
  return order.to_rows(order.find(order.open(position), key, most))
end

return compound
