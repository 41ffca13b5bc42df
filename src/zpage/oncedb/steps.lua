-- Runs a long read either to its end, or one bounded step at a time, and lays out its rows.
--
-- A step leaves a state for the next one. It may also leave members with the caller, who hands them back in
-- batches, so that no step has to carry them all. `later` says which, and each of its parts is optional:
--
--   unread              members to hand back next. With this part, the read ends once no member is left
--   members, scores     candidates, to be kept until the next `pick`
--   pick                {skip, count}: sort the candidates by score and then by bytes, and hand back that range
--   large_intersection  true if the next step is for large_intersection.lua
--
-- ARGV[1]  the query, in MessagePack. `width` is the length of a row
-- ARGV[2]  a token. Without one the read runs to its end, and the reply is OnceDB's own
-- ARGV[3]  the state, absent in the first step
-- ARGV[4]  with a state: the next batch of members
-- Reply    with a token: [token, nil, state (nil after the last step), later, [head], rows, token]. The
--          tokens let the front find it among a client's other replies; the nil shows the protocol in use.

local steps = {}

local EXCERPT_REACH = 200

-- Appends a row's values to the flat list `rows`. Each column is {field, lookup, operand, shown}. The first three
-- are a condition of keyspace/filter.lua, unless the lookup is false. `shown` is "whole", "excerpt" or "blank".
function steps.append(rows, columns, values)
    local size = #rows
    for at = 1, #columns do
        local value, shown = values[at] or false, columns[at][4]
        if shown == "blank" then
            value = false
        elseif shown == "excerpt" then
            local found = string.find(value, columns[at][3], 1, true)
            value = string.sub(value, math.max(1, found - EXCERPT_REACH), found + EXCERPT_REACH)
        end
        rows[size + at] = value
    end
end

-- A limit on one step's work. A read that runs to its end has none, for it has no caller to leave members with.
function steps.limit(work)
    return ARGV[2] and work or math.huge
end

local function run_to_end(step, query)
    local reply, seen, width = {}, {}, query.width
    local state
    repeat
        local result = step(query, state)
        local rows = result.rows
        state, reply[#reply + 1] = result.state, result.head
        for first = 1, #rows, width do
            if not seen[rows[first]] then
                seen[rows[first]] = true
                for at = first, first + width - 1 do
                    reply[#reply + 1] = rows[at]
                end
            end
        end
    until not state or result.later
    return reply
end

-- `step(query, state, batch)` returns flat `rows`, and perhaps a `state`, `later` and a `head` to lead the rows.
function steps.run(step)
    local query, token, state, batch = cmsgpack.unpack(ARGV[1]), unpack(ARGV, 2)
    if not token then
        return run_to_end(step, query)
    end
    local result = step(query, state and cmsgpack.unpack(state), batch and cmsgpack.unpack(batch))
    state = result.state and cmsgpack.pack(result.state) or false
    return { token, false, state, cmsgpack.pack(result.later), { result.head }, result.rows, token }
end

return steps
