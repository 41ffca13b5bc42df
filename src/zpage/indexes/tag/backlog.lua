-- Posting changes that are too many for one short script.
--
-- Such a change is cut into jobs, each script does a bounded share, and the rest wait in a backlog that is
-- always worked off in order. Until then the row is unsettled (see unsettled.lua).
--
-- A job is {position, row, adds} and a piece of a list (see pieces.lua).

local partition = require("rows.partition")
local posting_changes = require("indexes.tag.posting_changes")
local script = require("rows.script")
local tag_pieces = require("indexes.tag.pieces")
local unsettled = require("indexes.tag.unsettled")

local backlog = {}

local KEY = partition.key("backlog")
local MOST_STAGED_BYTES = 200000

local allowance = 16 * partition.leaf_size -- what this script may still do, in units of about 2 microseconds
local removals, additions, staged_bytes = {}, {}, 0

-- A removal has to search each list, and lists grow with the partition.
local function weight(adds)
  return adds and 1 or 2 + partition.state.extent / 60000
end

local function stage_side(jobs, position, row, entry, adds)
  local pieces, bytes = tag_pieces.cut(entry, row, position)
  for _, job in ipairs(pieces) do
    job.position, job.row, job.adds = position, row, adds
    jobs[#jobs + 1] = job
  end
  staged_bytes = staged_bytes + bytes
  script.spend(adds and 0 or bytes * weight(adds))
end

-- Stages the change of one index from a row's old entry to its new one. Either may be nil.
function backlog.stage(position, row, old, new)
  posting_changes.stage(position)
  if old and old[position] ~= nil then
    stage_side(removals, position, row, old, false)
  end
  if new and new[position] ~= nil then
    stage_side(additions, position, row, new, true)
  end
end

-- Whether so much is staged that a batch should take no more rows.
function backlog.is_crowded()
  return staged_bytes > MOST_STAGED_BYTES
end

local is_adding = false

local function perform(job)
  if not partition.kinds[job.position] then
    allowance = allowance - 10
    return -- the index was dropped
  end
  if is_adding and not job.adds then
    posting_changes.flush() -- a flush applies removals first, and this one must follow the additions
  end
  is_adding = job.adds
  local rows_by_term = posting_changes.stage(job.position)[job.adds and "added" or "removed"]
  local row, note = job.row, posting_changes.note
  local work = tag_pieces.each_term(job, function(term)
    note(rows_by_term, term, row)
  end)
  allowance = allowance - work * weight(job.adds)
end

local function work_off()
  local state = partition.state
  while state.backlog and allowance > 0 do
    perform(cmsgpack.unpack(redis.call("LPOP", KEY) or partition.damaged(KEY)))
    state.backlog = state.backlog > 1 and state.backlog - 1 or nil
    if not state.backlog then
      redis.call("DEL", unsettled.key)
    end
  end
end

-- Stages what it can as posting changes, and queues the rest.
function backlog.flush()
  allowance = backlog.is_crowded() and 0 or allowance -- queueing that many bytes uses up the budget
  work_off()
  local state, waiting, rows = partition.state, {}, {}
  for _, job in ipairs(script.extend(removals, additions)) do
    if allowance > 0 then
      perform(job)
    else
      waiting[#waiting + 1] = cmsgpack.pack(job)
      rows[#rows + 1] = rows[#rows] ~= job.row and job.row or nil
    end
  end
  if waiting[1] then
    script.call("RPUSH", KEY, waiting)
    script.call("SADD", unsettled.key, rows)
    state.backlog = (state.backlog or 0) + #waiting
  end
  removals, additions = {}, {}
end

return backlog
