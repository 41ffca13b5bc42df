-- Lays out the values of one row.
--
-- A column is {field, lookup, operand, shown}. Its first three items are a condition of keyspace/match/conditions.lua,
-- unless the lookup is false. `shown` is "whole", "excerpt" or "blank".

local columns = {}

local EXCERPT_REACH = 200

-- Appends the values to the flat list `rows`.
function columns.append(rows, wanted, values)
    local size = #rows
    for at = 1, #wanted do
        local value, shown = values[at] or false, wanted[at][4]
        if shown == "blank" then
            value = false
        elseif shown == "excerpt" then
            local found = string.find(value, wanted[at][3], 1, true)
            value = string.sub(value, math.max(1, found - EXCERPT_REACH), found + EXCERPT_REACH)
        end
        rows[size + at] = value
    end
end

return columns
