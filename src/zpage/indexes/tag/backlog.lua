-- The backlog holds the changes to postings that are too many for one short script.
--
-- A row's tags are cut into pieces, and each piece is a job: {position, row, adds, tags = a list in MessagePack}.
-- A script does a bounded number of jobs, and the rest wait.
--
--   backlog     a list of the waiting jobs, which are always done in order
--   unsettled   a set of their rows. The postings may be wrong about these, so queries test their entries instead.

local entries = require("rows.entries")
local partition = require("rows.partition")
local parts = require("rows.parts")
local rowset = require("rows.rowset")
local script = require("rows.script")

local backlog = {}

local JOBS, UNSETTLED = partition.key("backlog"), partition.key("unsettled")
local MOST_STAGED_BYTES, TAGS_PER_PIECE = 200000, 200

local allowance = 16 * partition.leaf_size -- what this script may still do, in units of about 2 microseconds
local removals, additions, staged_bytes = {}, {}, 0

-- A removal has to search each list, and lists grow with the partition.
local function weight(adds)
  return adds and 1 or 2 + partition.state.extent / 60000
end

-- Returns a row's tags as lists in MessagePack. A long list is stored in such pieces already, and is not decoded here.
function backlog.pieces(entry, row, position)
  local part = entries.part(entry, row, position)
  local pieces = parts.runs(part)
  if not pieces then
    local terms = parts.keys(part)
    pieces = {}
    for first = 1, #terms, TAGS_PER_PIECE do
      pieces[#pieces + 1] = cmsgpack.pack({ unpack(terms, first, math.min(first + TAGS_PER_PIECE - 1, #terms)) })
    end
  end
  return pieces
end

-- Makes the jobs that add or remove an entry's tags. The entry may be nil.
function backlog.stage(position, row, entry, adds)
  local jobs = adds and additions or removals
  for _, tags in ipairs(entry and entry[position] ~= nil and backlog.pieces(entry, row, position) or {}) do
    jobs[#jobs + 1] = { position = position, row = row, adds = adds, tags = tags }
    staged_bytes = staged_bytes + #tags
    script.spend(adds and 0 or #tags * weight(adds))
  end
end

local function take(taken, job)
  job.terms = partition.kinds[job.position] and cmsgpack.unpack(job.tags) -- unless the index was dropped
  taken[#taken + 1] = job.terms and job or nil
  allowance = allowance - (job.terms and (1.5 * #job.terms + #job.tags / 100) * weight(job.adds) or 10)
end

-- Returns the oldest jobs, as many as this script has time for, with their `terms` decoded. The others wait.
function backlog.take()
  local state, taken, waiting, rows = partition.state, {}, {}, {}
  if staged_bytes > MOST_STAGED_BYTES then -- storing that many bytes uses up the budget
    allowance = 0
  end
  while state.backlog and allowance > 0 do
    take(taken, cmsgpack.unpack(redis.call("LPOP", JOBS) or partition.damaged(JOBS)))
    state.backlog = state.backlog > 1 and state.backlog - 1 or nil
    if not state.backlog then
      redis.call("DEL", UNSETTLED)
    end
  end
  for _, job in ipairs(script.extend(removals, additions)) do
    if allowance > 0 then
      take(taken, job)
    else
      waiting[#waiting + 1] = cmsgpack.pack(job)
      rows[#rows + 1] = rows[#rows] ~= job.row and job.row or nil
    end
  end
  if waiting[1] then
    script.call("RPUSH", JOBS, waiting)
    script.call("SADD", UNSETTLED, rows)
    state.backlog = (state.backlog or 0) + #waiting
  end
  removals, additions = {}, {}
  return taken
end

function backlog.is_unsettled(row)
  return partition.state.backlog and redis.call("SISMEMBER", UNSETTLED, row) == 1
end

-- Tests the unsettled rows against a Terms node. Returns a set of those that pass, and a set of those that fail.
function backlog.test(node)
  local algebra, rows = require("rows.algebra"), redis.call("SMEMBERS", UNSETTLED)
  partition.assert(rows[1], UNSETTLED)
  for i = 1, #rows do
    rows[i] = tonumber(rows[i])
  end
  local live = algebra.among(rowset.everything(), rows)
  local passing = rowset.of((entries.sift(live, parts.has_any, node)))
  return passing, algebra.subtract(rowset.of(rows), passing)
end

-- Corrects the set of rows that the postings gave for a Terms node.
function backlog.correct(set, node)
  local algebra, passing, failing = require("rows.algebra"), backlog.test(node)
  return algebra.unite({ algebra.subtract(set, failing), passing })
end

return backlog
