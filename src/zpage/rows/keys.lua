-- Sort keys: byte strings whose order is their values' order, and of which none begins another.
--
-- Python makes them (values/types.py). Those of whole numbers are made here too, because only the server knows an
-- automatic id, a counter or a deadline. Such a key is a byte for sign and length, then the digits.

local partition = require("rows.partition")

local byte, char, sub = string.byte, string.char, string.sub

local keys = {}

local has_whole_ids = partition.whole_ids

-- No key continues with this byte, so `key .. PAST` is just above everything that begins with `key`.
keys.PAST = "\255"

local function mirror(digits)
  return (string.gsub(digits, "%d", function(digit)
    return 9 - digit
  end))
end

function keys.of_whole(text)
  if byte(text) == 45 then
    return char(129 - #text) .. mirror(sub(text, 2))
  end
  return char(128 + #text) .. text
end

function keys.of_number(number)
  return keys.of_whole(string.format("%d", number))
end

-- The id as it stands in the record's key name.
function keys.id_text(key)
  if has_whole_ids then
    return byte(key) > 128 and sub(key, 2) or "-" .. mirror(sub(key, 2))
  end
  local text = sub(key, 1, -2)
  return string.find(text, "\1", 1, true) and string.gsub(text, "\1(.)", { ["\254"] = "\0", ["\255"] = "\1" }) or text
end

-- Lua's own `<` follows the server's locale.
function keys.less(left, right)
  if left == right then
    return false
  end
  for at = 1, #left do
    local ours, theirs = byte(left, at), byte(right, at)
    if ours ~= theirs then
      return theirs ~= nil and ours < theirs
    end
  end
  return true
end

-- How many leading bytes two keys share.
function keys.shared_length(left, right)
  local length, most = 0, math.min(#left, #right)
  while length + 256 <= most and sub(left, length + 1, length + 256) == sub(right, length + 1, length + 256) do
    length = length + 256
  end
  while length < most and byte(left, length + 1) == byte(right, length + 1) do
    length = length + 1
  end
  return length
end

return keys
