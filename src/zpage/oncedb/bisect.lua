-- Binary search.

local bisect = {}

-- The first whole number from `low` to `high` for which `reached` is true, or high + 1.
-- Once `reached` is true it must stay so.
function bisect.first(low, high, reached)
    while low <= high do
        local middle = math.floor((low + high) / 2)
        if reached(middle) then
            high = middle - 1
        else
            low = middle + 1
        end
    end
    return low
end

return bisect
