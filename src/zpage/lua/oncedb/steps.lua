-- Runs a long read either to its end, or one bounded step at a time.
--
-- ARGV[1]  the query, in MessagePack. `width` is the length of a row
-- ARGV[2]  a ticket. Without one the read runs to its end, and the reply is OnceDB's own
-- ARGV[3]  the cursor from the last step, or "" for the first
-- Reply    with a ticket: [ticket, nil, cursor (nil after the last step), [head], rows, ticket]. The tickets
--          let the front find it among a client's other replies, and the nil shows which protocol is in use.

local steps = {}

local function run_to_end(step, query)
    local reply, seen, width = {}, {}, query.width
    local state
    repeat
        local rows, head
        state, rows, head = step(query, state)
        reply[#reply + 1] = head
        for first = 1, #rows, width do
            if not seen[rows[first]] then
                seen[rows[first]] = true
                for at = first, first + width - 1 do
                    reply[#reply + 1] = rows[at]
                end
            end
        end
    until not state
    return reply
end

-- `step(query, state)` returns the next state (nil at the end), flat rows, and perhaps a number to lead them.
function steps.run(step)
    local query, ticket, cursor = cmsgpack.unpack(ARGV[1]), ARGV[2], ARGV[3]
    if not ticket then
        return run_to_end(step, query)
    end
    local state, rows, head = step(query, cursor ~= "" and cmsgpack.unpack(cursor) or nil)
    return { ticket, false, state and cmsgpack.pack(state) or false, { head }, rows, ticket }
end

return steps
