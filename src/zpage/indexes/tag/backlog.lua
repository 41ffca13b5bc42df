-- Changes to postings that are too many for one short script.
--
-- A row's tags are cut into pieces, and each piece is a job: {position, row, adds, tags = a list in MessagePack}. A
-- script does a bounded number of jobs. The rest wait in the backlog, a queue that is always worked off in order.
-- Until then their rows are unsettled (see unsettled.lua).

local entries = require("rows.entries")
local partition = require("rows.partition")
local parts = require("rows.parts")
local posting_changes = require("indexes.tag.posting_changes")
local script = require("rows.script")
local unsettled = require("indexes.tag.unsettled")

local backlog = {}

local KEY = partition.key("backlog")
local MOST_STAGED_BYTES, TAGS_PER_PIECE = 200000, 200

local allowance = 16 * partition.leaf_size -- what this script may still do, in units of about 2 microseconds
local removals, additions, staged_bytes = {}, {}, 0

-- A removal has to search each list, and lists grow with the partition.
local function weight(adds)
  return adds and 1 or 2 + partition.state.extent / 60000
end

-- A row's tags, as lists in MessagePack. A long list is stored in such pieces already, so it is not decoded here.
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

local function stage_side(jobs, position, row, entry, adds)
  for _, tags in ipairs(backlog.pieces(entry, row, position)) do
    jobs[#jobs + 1] = { position = position, row = row, adds = adds, tags = tags }
    staged_bytes = staged_bytes + #tags
    script.spend(adds and 0 or #tags * weight(adds))
  end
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
  local terms, row, note = cmsgpack.unpack(job.tags), job.row, posting_changes.note
  for i = 1, #terms do
    note(rows_by_term, terms[i], row)
  end
  allowance = allowance - (1.5 * #terms + #job.tags / 100) * weight(job.adds)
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
