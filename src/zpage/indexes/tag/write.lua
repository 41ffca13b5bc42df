-- Writing a tag index. Short changes go straight to the postings, and long ones through the backlog.

local entries = require("rows.entries")
local partition = require("rows.partition")
local posting_changes = require("indexes.tag.posting_changes")
local postings = require("indexes.tag.postings")
local script = require("rows.script")

local write = { expect = postings.open }

local backlog -- loaded once something is staged in it
local last_position
local tags_left = 14 * partition.leaf_size -- how many tags of short lists this script may still change directly

local function is_much(part)
  if type(part) == "table" then
    tags_left = tags_left - #part
    return tags_left < 0
  end
  return part and #part > entries.LONG_BYTES
end

local function change_terms(staged, row, before, after)
  local keys, leaving = require("rows.parts").keys, {}
  if before ~= nil then
    leaving = script.as_set(keys(before))
  end
  for _, term in ipairs(after ~= nil and keys(after) or {}) do
    if not leaving[term] then
      posting_changes.note(staged.added, term, row)
    end
    leaving[term] = nil
  end
  for term in pairs(leaving) do
    posting_changes.note(staged.removed, term, row)
  end
end

function write.queue(position, changes, i)
  backlog, last_position = backlog or require("indexes.tag.backlog"), position
  backlog.stage(position, changes.rows[i], changes.old[i], changes.new[i])
end

function write.write(position, changes)
  local staged, note, has_backlog = posting_changes.stage(position), posting_changes.note, partition.state.backlog
  local rows, befores, afters = changes.rows, changes.before, changes.after
  local added, long, queued = staged.added, entries.LONG_BYTES, nil
  for i = 1, #rows do
    local before, after = befores[i], afters[i]
    local is_one_term = not has_backlog and type(after) == "string" and #after <= long
    if is_one_term and before == nil then
      note(added, after, rows[i])
    elseif is_one_term and type(before) == "string" and #before <= long then
      note(staged.removed, before, rows[i])
      note(added, after, rows[i])
    elseif is_much(before) or is_much(after) or has_backlog and require("indexes.tag.unsettled").has(rows[i]) then
      write.queue(position, changes, i) -- it must not overtake earlier changes to the row that are waiting
      queued = queued or {}
      queued[i] = true
    else
      change_terms(staged, rows[i], before, after)
    end
  end
  if partition.columns[position] then
    require("indexes.tag.codes").write(position, staged.index.base, rows, afters, queued)
  end
  last_position = position
end

function write.finish()
  if backlog or partition.state.backlog then
    require("indexes.tag.backlog").flush()
    if last_position then
      partition.due[last_position] = partition.state.backlog
    end
  end
  posting_changes.flush()
end

return write
