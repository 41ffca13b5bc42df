-- Names the group indexes that a stored value belongs to.

local groups = {}

-- `index` is `*schema.field`. The operator "?" indexes the whole value, and "*" each keyword between commas.
function groups.keys(index, operator, value)
    if not value then
        return {}
    end
    if operator == "?" then
        return { index .. ":" .. value }
    end
    local keys = {}
    for keyword in string.gmatch(value, "[^,]+") do
        keys[#keys + 1] = index .. ":" .. keyword
    end
    return keys
end

return groups
