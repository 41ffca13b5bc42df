-- Compares numbers written in decimal, exactly: 007 equals 7.0, and 2^63 - 1 is above 2^63 - 2.

local numbers = {}

-- The nearest double, or nil for any other text. Alone, tonumber would accept "0x10", "inf" and " 5".
function numbers.read(text)
    return text and string.find(text, "^[%d.eE+-]+$") and tonumber(text) or nil
end

-- The number as sign * 0.DIGITS * 10^scale, with no leading zero in DIGITS.
local function decompose(text)
    local minus, whole, fraction, power = string.match(text, "^%+?(%-?)(%d*)%.?(%d*)[eE]?(.*)$")
    local digits = whole .. fraction
    local first = string.find(digits, "[1-9]")
    if not first then
        return 0, 0, ""
    end
    return minus == "" and 1 or -1, #whole - first + 1 + (tonumber(power) or 0), string.sub(digits, first)
end

local function compare_digits(a, b)
    local a_sign, a_scale, a_digits = decompose(a)
    local b_sign, b_scale, b_digits = decompose(b)
    if a_sign ~= b_sign then
        return a_sign - b_sign
    end
    if a_scale ~= b_scale then
        return a_sign * (a_scale - b_scale)
    end
    local zero = string.byte("0")
    for at = 1, math.max(#a_digits, #b_digits) do
        local gap = (string.byte(a_digits, at) or zero) - (string.byte(b_digits, at) or zero)
        if gap ~= 0 then
            return a_sign * gap
        end
    end
    return 0
end

-- A function of a value: negative, zero or positive as it is below, at or above `operand`; nil for text.
function numbers.comparer(operand)
    local bound = numbers.read(operand)
    return function(value)
        local number = numbers.read(value)
        if number ~= bound then
            -- Rounding to a double never swaps two numbers, so only a tie needs the digits.
            return number and number - bound
        end
        return value == operand and 0 or compare_digits(value, operand)
    end
end

return numbers
