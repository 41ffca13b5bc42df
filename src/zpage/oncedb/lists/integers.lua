-- Searches a list of integers that is sorted one way or the other. Positions count from 0.

local numbers = require("keyspace.match.numbers")
local bisect = require("oncedb.bisect")

local integers = {}

function integers.check(key, items)
    for at = 1, #items do
        if not string.find(items[at], "^%-?%d+$") then
            error(redis.error_reply("BADLIST " .. key .. " holds an item that is not an integer. Remove that item."))
        end
    end
    return items
end

local function item_at(key, position)
    return integers.check(key, { redis.call("LINDEX", key, position) })[1]
end

-- {key, size, direction}. The direction is 1 if it ascends, -1 if it descends, and 0 if it suits either.
function integers.open(key)
    local list = { key = key, size = redis.call("LLEN", key), direction = 0 }
    if list.size > 0 then
        local order = numbers.comparer(item_at(key, 0))(item_at(key, -1))
        list.direction = order > 0 and 1 or order < 0 and -1 or 0
    end
    return list
end

-- The position of the first item that does not come before `number`; that item; and whether they are equal.
function integers.seek(list, number)
    local compare, sign = numbers.comparer(number), list.direction < 0 and -1 or 1
    local position = bisect.first(0, list.size - 1, function(at) return compare(item_at(list.key, at)) * sign >= 0 end)
    local item = position < list.size and item_at(list.key, position)
    return position, item, item and compare(item) == 0
end

return integers
