-- The log of the rows that have changed. Every write appends to it, in its own script.
--
-- A place in the log is a **revision**. Whatever a client holds of a partition is as of some revision, and the rows
-- that were logged after it are all that can have changed.
--
--   log   a stream. An entry's field `rows` has 4 bytes for each row, and its id is the revision: how many rows have
--         been logged up to it, a dash, and the time in microseconds. A restore or a failover can lose writes, so that
--         the same count comes again, but the time then tells the two histories apart.
--
-- The log starts again when the partition is emptied, so it never names a row beyond `state.extent`.
-- `state.revision` is the id of the last entry. A partition starts with an entry of no rows, so it always has one.

local partition = require("rows.partition")

local format, match = string.format, string.match

local log = {}

local KEY = partition.key("log")
-- The log reaches back by an eighth of the partition's rows, and by at least this many for each row of a leaf.
-- A client that is further behind does as well to read everything again.
local SHARE, LEAST_REACH = 8, 40

local function count_in(revision)
  return revision and match(revision, "%d+") + 0 or 0
end

-- The caller saves the state.
function log.append(rows)
  local state = partition.state
  local count, reach = count_in(state.revision) + #rows, math.max(state.rows / SHARE, LEAST_REACH * partition.leaf_size)
  local oldest = format("%d", math.max(count - reach, 0))
  local packed = #rows == 1 and struct.pack("<I4", rows[1]) or require("rows.packing").pack(rows)
  state.revision = format("%d-%d", count, require("rows.script").now_us())
  -- A log that refuses the entry belongs to some other state. Without it, clients only have to read again.
  if state.extent == 0 or redis.pcall("XADD", KEY, "MINID", "~", oldest, state.revision, "rows", packed).err then
    redis.call("DEL", KEY)
    redis.call("XADD", KEY, state.revision, "rows", "")
  end
end

-- How many rows were logged after a revision, if it is in the log at all.
function log.distance(revision)
  return count_in(partition.state.revision) - count_in(revision)
end

-- Whether the present state has followed from this revision, as far as the log can tell.
function log.has(revision)
  return revision == partition.state.revision or redis.pcall("XRANGE", KEY, revision, revision)[1] ~= nil
end

-- The rows that were logged after a revision, packed, and the revision that they bring a client to. That falls short
-- of the state's if there are too many for one script. Returns nothing if the log does not have the revision.
function log.since(revision)
  if revision == partition.state.revision then
    return "", revision
  end
  local found, pieces = redis.pcall("XRANGE", KEY, revision, "+", "COUNT", format("%d", 12 * partition.leaf_size)), {}
  if not (found[2] and found[1][1] == revision) then
    return
  end
  for i = 2, #found do
    pieces[i - 1] = found[i][2][2]
  end
  require("rows.script").spend(2 + #found)
  return table.concat(pieces), found[#found][1]
end

return log
