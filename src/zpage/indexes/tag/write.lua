-- Changes many rows of a tag index. Short changes go straight to the postings, and long ones through the backlog.
--
-- Changes are staged by term, so that each head is rewritten once. indexes/row.lua changes one row.

local change = require("indexes.tag.heads")
local entries = require("rows.entries")
local partition = require("rows.partition")
local postings = require("indexes.tag.postings")
local script = require("rows.script")

local write = {}

local staged = {}
local backlog -- loaded once a change goes through it
local last_position
local tags_left = 14 * partition.leaf_size -- how many tags of short lists this script may still change directly

local function apply(position, changes)
  local index, added, removed = changes.index, changes.added, changes.removed
  local terms, count = {}, 0
  for term in next, added do
    count = count + 1
    terms[count] = term
  end
  for term in next, removed do
    if not added[term] then
      count = count + 1
      terms[count] = term
    end
  end
  local heads = script.call("HMGET", index.heads, terms, count)
  local kept, size, gained, emptied = {}, 0, 0, {}
  script.allot(0.2)
  for i = 1, count do
    local term = terms[i]
    local head = change(position, index.base, term, heads[i] or "", removed[term], added[term])
    if head ~= "" then
      kept[size + 1], kept[size + 2], size, gained = term, head, size + 2, heads[i] and gained or gained + 1
    elseif heads[i] then
      emptied[#emptied + 1] = term
    end
  end
  script.call("HSET", index.heads, kept, size)
  partition.state.sizes[position] = partition.state.sizes[position] + gained
  if emptied[1] then
    require("indexes.tag.lists").forget(position, emptied)
  end
end

local function flush()
  for position, changes in pairs(staged) do
    apply(position, changes)
  end
  staged = {}
end

-- Returns the staged changes of an index: tables from each term to the rows that it gains, and to those that it loses.
local function stage(position)
  staged[position] = staged[position] or { index = postings.open(position), added = {}, removed = {} }
  return staged[position]
end

-- Most terms get a single row, which is kept as a number. A second row turns it into a list.
local function note(rows_by_term, term, row)
  local rows = rows_by_term[term]
  if not rows then
    rows_by_term[term] = row
  elseif type(rows) == "table" then
    rows[#rows + 1] = rows[#rows] ~= row and row or nil
  elseif rows ~= row then
    rows_by_term[term] = { rows, row }
  end
end

local function note_difference(changes, row, before, after)
  local leaving, arriving = require("rows.parts").difference(before, after)
  for _, term in ipairs(arriving) do
    note(changes.added, term, row)
  end
  for term in pairs(leaving) do
    note(changes.removed, term, row)
  end
end

local function is_too_long(part)
  if type(part) == "table" then
    tags_left = tags_left - #part
    return tags_left < 0
  end
  return part and #part > entries.LONG_BYTES
end

-- Stages the changes, and returns the function that applies those of all the tag indexes.
function write.write(position, changed)
  local changes, has_backlog = stage(position), partition.state.backlog
  local rows, added, long, queued = changed.rows, changes.added, entries.LONG_BYTES, nil
  local befores, afters = changed.before, changed.after
  for i = 1, #rows do
    local before, after = befores[i], afters[i]
    local is_one_term = not has_backlog and type(after) == "string" and #after <= long
    if is_one_term and before == nil then
      note(added, after, rows[i])
    elseif is_one_term and type(before) == "string" and #before <= long then
      note(changes.removed, before, rows[i])
      note(added, after, rows[i])
    elseif
      is_too_long(before)
      or is_too_long(after)
      or has_backlog and require("indexes.tag.backlog").is_unsettled(rows[i]) -- it must not overtake the waiting jobs
    then
      backlog, queued = require("indexes.tag.backlog"), queued or {}
      backlog.stage(position, rows[i], changed.old[i], false)
      backlog.stage(position, rows[i], changed.new[i], true)
      queued[i] = true
    else
      note_difference(changes, rows[i], before, after)
    end
  end
  if partition.columns[position] then
    local cells, code_of, codes = { unpack(rows) }, {}, require("indexes.tag.codes")
    for i = 1, #rows do
      local term = afters[i]
      if term == nil or queued and queued[i] then
        cells[i] = codes.UNCODED
      else
        code_of[term] = code_of[term] or codes.of(position, changes.index.base, term)
        cells[i] = code_of[term]
      end
    end
    require("rows.columns").write_all(changes.index.base, rows, cells)
  end
  last_position = position
  return write.finish
end

-- Applies what all the tag indexes have staged, and a share of the backlog.
function write.finish()
  if backlog or partition.state.backlog then
    local was_adding = false
    for _, job in ipairs(require("indexes.tag.backlog").take()) do
      if was_adding and not job.adds then
        flush() -- a flush applies removals first, and this one must follow the additions
      end
      was_adding = job.adds
      local rows_by_term, terms, row = stage(job.position)[job.adds and "added" or "removed"], job.terms, job.row
      for i = 1, #terms do
        note(rows_by_term, terms[i], row)
      end
    end
    if last_position then
      partition.due[last_position] = partition.state.backlog
    end
  end
  flush()
end

return write
