-- Writes a tag index (see postings.lua). Short changes go straight to the postings, and long ones through the backlog.
--
-- Changes are staged by term, so that a batch rewrites each head once. Removals are applied before additions.
-- Removing a row that is not there does nothing, and neither does adding the row that was added last. The pieces of a
-- long list rely on both.

local entries = require("rows.entries")
local partition = require("rows.partition")
local postings = require("indexes.tag.postings")
local script = require("rows.script")

local pack, sub = struct.pack, string.sub

local write = { expect = postings.open }

local CHUNK_BYTES = 4 * postings.CHUNK

local staged = {}
local backlog -- loaded once a change goes through it
local last_position
local tags_left = 14 * partition.leaf_size -- how many tags of short lists this script may still change directly

-- A list longer than this becomes a bitmap.
local function longest_list()
  return math.max(partition.leaf_size / 4, partition.state.extent / 512)
end

-- Takes rows out of the pieces, filling each gap from the end. Returns which pieces changed.
local function remove_rows(pieces, removed)
  local changed = {}
  for _, row in ipairs(removed) do
    for number = #pieces, 1, -1 do
      local at = postings.find_row(pieces[number], row)
      if at then
        local piece, last = pieces[number], #pieces
        pieces[number] = sub(piece, 1, at - 1) .. sub(pieces[last], -4) .. sub(piece, at + 4)
        pieces[last] = #pieces[last] > 4 and sub(pieces[last], 1, -5) or nil
        changed[number] = true
        break
      end
    end
    script.spend(1 + 0.1 * #pieces)
  end
  return changed
end

local function drop_chunks(index, term, first, last)
  for number = first, last do
    redis.call("HDEL", index.chunks, postings.chunk_field(number, term))
  end
end

local function list_head(chunks, tail)
  return chunks > 0 and pack("<I3", chunks) .. tail or tail
end

-- Each of these returns the term's new head, which is "" when no row has the term.

local function remove_from_list(index, term, head, removed)
  local pieces = postings.pieces(index, term, head)
  if not pieces then
    return head -- left as it is, so that readers go on noticing the loss
  end
  for number in pairs(remove_rows(pieces, type(removed) == "number" and { removed } or removed)) do
    if number < #pieces then
      redis.call("HSET", index.chunks, postings.chunk_field(number, term), pieces[number])
    end
  end
  drop_chunks(index, term, math.max(#pieces, 1), postings.chunk_count(head))
  return list_head(#pieces - 1, pieces[#pieces] or "")
end

local function add_to_list(index, term, head, added)
  local more = type(added) == "number" and pack("<I4", added) or require("rows.packing").pack(added)
  if head ~= "" and string.find(more, sub(head, -4), 1, true) == 1 then
    more = sub(more, 5)
  end
  if #head + #more < CHUNK_BYTES + 4 then
    return head .. more
  end
  local chunks, tail = postings.chunk_count(head), postings.tail(head) .. more
  while #tail > CHUNK_BYTES do
    chunks = chunks + 1
    redis.call("HSET", index.chunks, postings.chunk_field(chunks, term), sub(tail, 1, CHUNK_BYTES))
    tail = sub(tail, CHUNK_BYTES + 1)
  end
  return list_head(chunks, tail)
end

-- Sets the rows' bits to `value`, and returns how many of them were set before, and how many rows there are.
local function write_bits(key, rows, value)
  if type(rows) == "number" then
    return redis.call("SETBIT", key, string.format("%d", rows), value), 1
  end
  local bits, count = require("rows.bitmap").write(key, rows, value), 0
  for i = 1, #bits do
    count = count + bits[i]
  end
  return count, #bits
end

local function change_bitmap(index, term, head, removed, added)
  local key, count = index.bits .. term, postings.count(head)
  local width = redis.call("STRLEN", key)
  if width == 0 then
    return head -- left as it is, so that readers go on noticing the loss
  elseif width < partition.state.width and script.has_time() then
    require("rows.bitmap").pad(key)
  end
  if removed then
    count = count - write_bits(key, removed, "0")
  end
  if added then
    local present, given = write_bits(key, added, "1")
    count = count + given - present
  end
  if count == 0 then
    redis.call("DEL", key)
  end
  return count > 0 and pack("<I5", count) or ""
end

local function to_bitmap(index, term, head)
  local failure, rows = script.attempt(require("rows.rowset").rows, postings.set(index, term, head))
  if failure then
    return head
  end
  local bitmap = require("rows.bitmap")
  bitmap.write(bitmap.widen(index.bits .. term), rows, "1")
  drop_chunks(index, term, 1, postings.chunk_count(head))
  return pack("<I5", #rows)
end

local function to_list(index, term, head)
  local key = index.bits .. term
  local rows = require("rows.bitmap").rows(key, 0, postings.count(head))
  if #rows ~= postings.count(head) then
    return head
  end
  redis.call("DEL", key)
  return add_to_list(index, term, "", rows)
end

-- A list becomes a bitmap only after an addition, and a bitmap a list only after a removal, if the budget allows.
local function change(index, term, head, removed, added, longest)
  if postings.is_bitmap(head) then
    head = change_bitmap(index, term, head, removed, added)
    local has_thinned = not added and head ~= "" and postings.count(head) < longest / 4
    return has_thinned and script.has_time() and to_list(index, term, head) or head
  end
  if removed and head ~= "" then
    head = remove_from_list(index, term, head, removed)
  end
  if added then
    head = add_to_list(index, term, head, added)
    return postings.count(head) > longest and script.has_time() and to_bitmap(index, term, head) or head
  end
  return head
end

local function apply(position, changes)
  local index, added, removed = changes.index, changes.added, changes.removed
  local terms, count = { nil, nil }, 0 -- with room for what one row needs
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
  local kept, size, known, emptied, longest = { nil, nil, nil, nil }, 0, 0, {}, longest_list()
  script.allot(0.2)
  for i = 1, count do
    local term = terms[i]
    local head = change(index, term, heads[i] or "", removed[term], added[term], longest)
    known = heads[i] and known + 1 or known
    if head ~= "" then
      kept[size + 1], kept[size + 2], size = term, head, size + 2
    else
      emptied[#emptied + 1] = term
    end
  end
  script.call("HSET", index.heads, kept, size)
  partition.state.sizes[position] = partition.state.sizes[position] + size / 2 - known
  if emptied[1] then
    script.call("HDEL", index.heads, emptied)
    if partition.columns[position] then
      require("indexes.tag.codes").release(position, emptied)
    end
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
  local keys = require("rows.parts").keys
  local leaving = before ~= nil and script.as_set(keys(before)) or {}
  for _, term in ipairs(after ~= nil and keys(after) or {}) do
    if not leaving[term] then
      note(changes.added, term, row)
    end
    leaving[term] = nil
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
    require("indexes.tag.codes").write(position, changes.index.base, rows, afters, queued)
  end
  last_position = position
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
