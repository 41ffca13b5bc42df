-- Runs a long read either to its end, or one bounded step at a time.
--
-- A step leaves a state for the next one. It may also put off batches of work: the caller keeps those on a
-- stack and hands one to each later step, so that no step has to carry them all.
--
-- ARGV[1]  the query, in MessagePack. `width` is the length of a row
-- ARGV[2]  a ticket. Without one the read runs to its end, and the reply is OnceDB's own
-- ARGV[3]  the state, absent in the first step
-- ARGV[4]  the batch from the top of the stack, if there is one
-- Reply    with a ticket: [ticket, nil, state (nil after the last step), batches, [head], rows, ticket]. The
--          tickets let the front find it among a client's other replies; the nil shows the protocol in use.

local steps = {}

local function run_to_end(step, query)
    local reply, seen, stack, width = {}, {}, {}, query.width
    local state
    repeat
        local result = step(query, state, table.remove(stack))
        for _, batch in ipairs(result.batches or {}) do
            stack[#stack + 1] = batch
        end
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
    until not state
    return reply
end

-- `step(query, state, batch)` returns flat `rows`, and perhaps a `state`, `batches` and a `head` to lead the rows.
function steps.run(step)
    local query, ticket, state, batch = cmsgpack.unpack(ARGV[1]), unpack(ARGV, 2)
    if not ticket then
        return run_to_end(step, query)
    end
    local result = step(query, state and cmsgpack.unpack(state), batch and cmsgpack.unpack(batch))
    local batches = result.batches or {}
    for at = 1, #batches do
        batches[at] = cmsgpack.pack(batches[at])
    end
    state = result.state and cmsgpack.pack(result.state) or false
    return { ticket, false, state, batches, { result.head }, result.rows, ticket }
end

return steps
