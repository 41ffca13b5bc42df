-- What every script shares: named failures, a budget of work, and long argument lists.
--
-- A script blocks every other client and, from Redis 7.2, sees a frozen clock. So work is bounded by
-- counting: callers `spend` an estimate of what they do, in microseconds.

local script = { budget_us = 0 } -- set by partition.lua

local MOST_ARGUMENTS = 3600 -- unpack stops near 8,000 values; this is a multiple of 2, 3 and 4

local spent_us = 0

-- Ends the script with the reply {name, details...}. storage/failures.py lists the names.
function script.fail(...)
  error({ failure = { ... } }, 0)
end

-- Runs `step`. Returns its failure, or false and its result.
function script.attempt(step, argument)
  local finished, result = pcall(step, argument)
  if finished then
    return false, result
  end
  if type(result) == "table" and result.failure then
    return result.failure
  end
  error(result, 0)
end

function script.spend(us)
  spent_us = spent_us + us
end

-- Whether any of the budget is left, or more than `us` of it.
function script.has_time(us)
  return spent_us + (us or 0) < script.budget_us
end

-- Whether one step alone must have been too long, as reading a large record is.
function script.is_far_over()
  return spent_us > 2 * script.budget_us
end

-- Gives up before work that would overrun. The caller then asks for the same answer in steps.
function script.afford(us)
  if spent_us + us > script.budget_us then
    script.fail("too_long")
  end
end

-- Gives the next step this share of the budget, however much or little came before it.
function script.allot(share)
  spent_us = (1 - share) * script.budget_us
end

local now_us

function script.now_us()
  if not now_us then
    local time = redis.call("TIME")
    now_us = time[1] * 1000000 + time[2]
  end
  return now_us
end

function script.now_ms()
  return math.floor(script.now_us() / 1000)
end

-- redis.call(command, key, unpack(arguments)) for any number of arguments. Array replies are joined.
function script.call(command, key, arguments, count)
  count = count or #arguments
  if count <= MOST_ARGUMENTS then
    return count > 0 and redis.call(command, key, unpack(arguments, 1, count)) or {}
  end
  local replies = {}
  for first = 1, count, MOST_ARGUMENTS do
    local reply = redis.call(command, key, unpack(arguments, first, math.min(first + MOST_ARGUMENTS - 1, count)))
    if type(reply) == "table" then
      script.extend(replies, reply)
    end
  end
  return replies
end

function script.extend(list, more)
  local size = #list
  for i = 1, #more do
    list[size + i] = more[i]
  end
  return list
end

function script.as_set(list)
  local set = {}
  for i = 1, #list do
    set[list[i]] = true
  end
  return set
end

function script.reverse(list)
  local size = #list
  for i = 1, size / 2 do
    list[i], list[size + 1 - i] = list[size + 1 - i], list[i]
  end
  return list
end

-- The short cuts taken, for explain(). Nil unless it asked.
script.notes = nil

function script.note(name)
  if script.notes then
    script.notes[#script.notes + 1] = name
  end
end

return script
