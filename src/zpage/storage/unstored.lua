-- Says whether a record lacks the value that Keep goes by, so that its index holds only a default.
--
-- The layout's `keep_default` is there if the field has one. It is {the stored name, the texts that stand for no value,
-- and for a nested value the {key, alias} of each step to it}.

local partition = require("rows.partition")
local records = require("storage.records")
local script = require("rows.script")

local name, blanks, steps = unpack(partition.keep_default)
local is_blank = script.as_set(blanks)

return function(key)
  local value = records.read(key, { name })[1]
  if value and steps[1] then
    value = select(2, pcall(cjson.decode, value))
  end
  for _, step in ipairs(steps) do
    value = type(value) == "table" and (value[step[2]] or value[step[1]])
  end
  return not value or value == cjson.null or is_blank[value]
end
