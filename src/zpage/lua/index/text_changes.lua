-- Writing a text index (see text.lua).
--
-- A long text has too many grams for one short script. So a change is cut into jobs, each script does a
-- bounded share, and the rest wait in a backlog that is always worked off in order. Until then the row is
-- "unsettled", and queries read its text instead of its postings.

local partition = require("index.partition")
local posting_changes = require("index.posting_changes")
local script = require("index.script")
local text = require("index.text")

local text_changes = {}

local BACKLOG = partition.key("backlog")

local allowance = 20 * partition.leaf_size -- bytes of text that this script may still index
local removals, additions = {}, {}

-- A removal has to search each list, and lists grow with the partition.
local function cost_per_byte(adds)
  return adds and 1 or 2 + partition.state.slots / 60000
end

local function cut_into_jobs(jobs, position, slot, adds, folded, words)
  local step = math.ceil(16 * partition.leaf_size / cost_per_byte(adds))
  local function cut(field, whole, boundary, overlap)
    local from = 1
    while from do
      local next_from = string.find(whole, boundary, from + step)
      local stop = next_from and string.find(whole, boundary, next_from + overlap)
      local piece = string.sub(whole, from, (stop or 0) - 1)
      jobs[#jobs + 1] = { position = position, slot = slot, adds = adds, [field] = piece }
      from = stop and next_from
    end
  end
  script.spend(adds and 0 or #folded * cost_per_byte(adds))
  cut("folded", folded, "[\1-\127\194-\244]", 8) -- two more characters, for the grams that cross the cut
  cut("words", words, " ", 0)
end

function text_changes.stage(position, slot, old, new)
  posting_changes.stage(position)
  for _, side in ipairs({ { removals, false, old }, { additions, true, new } }) do
    local jobs, adds, entry = unpack(side)
    if entry and entry[position] then
      cut_into_jobs(jobs, position, slot, adds, text.of(entry, slot, position))
    end
  end
end

local is_adding = false

local function perform(job)
  allowance = allowance - #(job.folded or job.words) * cost_per_byte(job.adds)
  if partition.kinds[job.position] ~= "text" then
    return -- the index was dropped
  end
  if is_adding and not job.adds then
    posting_changes.flush() -- or the removal would overtake the staged additions
  end
  is_adding = job.adds
  local slots_by_term = posting_changes.stage(job.position)[job.adds and "added" or "removed"]
  local slot, note = job.slot, posting_changes.note
  local function visit(term)
    note(slots_by_term, term, slot)
  end
  if job.folded then
    text.each_gram(job.folded, 1, visit)
  else
    text.each_word(job.words, visit)
  end
end

local function work_off_backlog()
  local state = partition.state
  while state.backlog and allowance > 0 do
    perform(cmsgpack.unpack(redis.call("LPOP", BACKLOG) or partition.damaged(BACKLOG)))
    state.backlog = state.backlog > 1 and state.backlog - 1 or nil
    if not state.backlog then
      redis.call("DEL", text.unsettled_key)
    end
  end
end

-- Stages what it can as posting changes, and queues the rest.
function text_changes.flush()
  work_off_backlog()
  local waiting, slots = {}, {}
  for _, job in ipairs(script.extend(removals, additions)) do
    if allowance > 0 then
      perform(job)
    else
      waiting[#waiting + 1], slots[#slots + 1] = cmsgpack.pack(job), job.slot
    end
  end
  if waiting[1] then
    script.call("RPUSH", BACKLOG, waiting)
    script.call("SADD", text.unsettled_key, slots)
    partition.state.backlog = (partition.state.backlog or 0) + #waiting
  end
  removals, additions = {}, {}
end

return text_changes
