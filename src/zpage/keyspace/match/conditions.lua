-- Tests stored values against conditions. Text is compared as literal bytes, and numbers by value.
--
-- A condition is {field, lookup, operand}. A missing value is false, as redis.call gives it, and passes
-- only `isnull`. __init__.py holds the same rules for scans that cannot use scripts.

local numbers = require("keyspace.match.numbers")

local match = {}

-- Fetching and testing a value takes about as long as reading this many more bytes of it.
local TEST_BYTES = 200

local function comparison(accepts)
    return function(operand)
        local compare = numbers.comparer(operand)
        return function(value)
            local order = compare(value)
            return order ~= nil and accepts(order)
        end
    end
end

-- Each takes the operand and returns the test. The caller has checked that a comparison's is a number.
match.lookups = {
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

-- `logic` is a condition's number, or {"and" | "or" | "not", logic...}.
local function holds(logic, tests, values)
    if type(logic) == "number" then
        return tests[logic](values[logic])
    end
    local operator = logic[1]
    for at = 2, #logic do
        if holds(logic[at], tests, values) then
            if operator ~= "and" then return operator == "or" end
        elseif operator == "and" then
            return false
        end
    end
    return operator ~= "or"
end

-- A function of a key and its type, "string" or "hash". It returns the value behind each condition, or nil
-- if the key does not match; then how many bytes it read. For a string, every condition tests its one value.
-- Without `logic`, all the conditions must hold.
function match.reader(conditions, logic)
    local fields, tests, all = {}, {}, { "and" }
    for at, condition in ipairs(conditions) do
        fields[at], tests[at], all[at + 1] = condition[1], match.lookups[condition[2]](condition[3]), at
    end

    local function read(key, key_type)
        if key_type == "hash" then
            return redis.call("HMGET", key, unpack(fields))
        end
        local value, values = redis.call("GET", key), {}
        for at = 1, #tests do
            values[at] = value
        end
        return values
    end

    return function(key, key_type)
        local values, bytes = read(key, key_type), #tests * TEST_BYTES
        for at = 1, #values do
            bytes = bytes + #(values[at] or "")
        end
        return holds(logic or all, tests, values) and values or nil, bytes
    end
end

return match
