-- Which sort keys are older than Keep(age=...) allows. The server's clock decides that, so the keys of
-- times are made here. They must match those of values/types.py.
--
-- The layout's `keep_age` is {ms, type}: the age, less the UTC offset of naive times, and the field's type.

local keys = require("rows.keys")
local partition = require("rows.partition")

local floor, format, pack = math.floor, string.format, struct.pack

local ages = {}

local DAY_MS, ORDINAL_OF_1970 = 86400000, 719163

local time_keys = {}

function time_keys.date(ms)
  return pack(">I3", floor(ms / DAY_MS) + ORDINAL_OF_1970)
end

function time_keys.datetime(ms)
  return pack(">I4I4", floor(ms * 1000 / 2 ^ 32) + 2 ^ 30, ms * 1000 % 2 ^ 32)
end

-- Each takes a positive number as `digits` times ten to the `power`.
local number_keys = {}

function number_keys.int(digits, power)
  return keys.of_whole(power < 0 and string.sub(digits, 1, power - 1) or digits .. string.rep("0", power))
end

function number_keys.float(digits, power)
  return pack(">d", -tonumber(digits .. "e" .. power))
end

function number_keys.decimal(digits, power)
  return pack(">BH", 129, #digits - 1 + power + 2 ^ 15) .. string.gsub(digits, "0+$", "") .. "\0"
end

-- The ranges {low, high} of keys that are too old at this moment, lowest first.
function ages.ranges(now_ms)
  local oldest_ms, value_type = now_ms - partition.keep_age[1], partition.keep_age[2]
  if time_keys[value_type] then
    return { { "", time_keys[value_type](oldest_ms) } }
  elseif oldest_ms < 1000 then
    return {}
  end
  -- A Unix time since 2001 shows its unit by its size: milliseconds begin at 10^12, and so on.
  local key, digits = number_keys[value_type], format("%d", oldest_ms)
  local ranges = { { "", key(digits, -3) } }
  for power = 0, 6, 3 do
    ranges[#ranges + 1] = { key("1", 12 + power), key(digits, power) }
  end
  return ranges
end

return ages
