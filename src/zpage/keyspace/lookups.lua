-- The lookups that test a stored value. Each takes its operand and returns the test.
--
-- Text is compared as literal bytes. Numbers in decimal are compared exactly: 007 equals 7.0, and 2^63 - 1 is above
-- 2^63 - 2. A missing value is false, as redis.call gives it, and passes only `isnull`. criteria.py holds the same
-- rules for scans that cannot use scripts, and checks that a comparison's operand is a number.

-- The nearest double, or nil for any other text. Alone, tonumber would accept "0x10", "inf" and " 5".
local function read_number(text)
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

-- `accepts` is given a number that is negative, zero or positive as the value is below, at or above the operand.
local function comparison(accepts)
    return function(operand)
        local bound = read_number(operand)
        return function(value)
            local number = read_number(value)
            if number ~= bound then -- rounding to a double never swaps two numbers, so only a tie needs the digits
                return number ~= nil and accepts(number - bound)
            end
            return accepts(value == operand and 0 or compare_digits(value, operand))
        end
    end
end

return {
    eq = function(operand)
        return function(value) return value == operand end
    end,
    ["in"] = function(operands)
        local wanted = {}
        for _, operand in ipairs(operands) do
            wanted[operand] = true
        end
        return function(value) return wanted[value] == true end
    end,
    contains = function(operand)
        return function(value) return value and string.find(value, operand, 1, true) ~= nil end
    end,
    startswith = function(operand)
        return function(value) return value and string.sub(value, 1, #operand) == operand end
    end,
    isnull = function(missing)
        return function(value) return (value == false) == missing end
    end,
    gt = comparison(function(order) return order > 0 end),
    gte = comparison(function(order) return order >= 0 end),
    lt = comparison(function(order) return order < 0 end),
    lte = comparison(function(order) return order <= 0 end),
}
