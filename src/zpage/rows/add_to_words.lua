-- Adds `amounts[n]`, or `amounts[n][column]`, to the 32-bit word number n of a string, from 0. When a bitmap's old bits
-- are known, that sets and clears up to 32 rows in one operation.
--
-- Returns the words that changed, in the order of `pairs`.

local script = require("rows.script")

local format = string.format

local arguments = { "INCRBY", "u32", false, false }

return function(key, amounts, column)
  local at = 0
  for word, amount in next, amounts do
    amount = column and amount[column] or amount
    if amount ~= 0 then
      arguments[at + 1] = "INCRBY"
      arguments[at + 2] = "u32"
      arguments[at + 3] = format("%d", word * 32)
      arguments[at + 4] = amount == 1 and "1" or format("%d", amount)
      at = at + 4
    end
  end
  return at > 0 and script.call("BITFIELD", key, arguments, at)
end
