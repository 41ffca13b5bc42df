-- Writing postings (see postings.lua). Changes are staged by term, so a batch rewrites each head once.
--
-- Removals apply before additions. Removing a slot that is not there does nothing, and neither does adding
-- the slot that was added last: the pieces of a long text rely on both.

local bitmap = require("index.bitmap")
local partition = require("index.partition")
local postings = require("index.postings")
local rows = require("index.rows")
local script = require("index.script")

local pack, sub = struct.pack, string.sub

local posting_changes = {}

local CHUNK_BYTES = 4 * postings.CHUNK
local NOTHING = {}

local staged = {}

-- The staged changes of an index: tables from term to the slots that it gains, and that it loses.
function posting_changes.stage(position)
  local changes = staged[position]
  if not changes then
    changes = { index = postings.open(position), added = {}, removed = {} }
    staged[position] = changes
  end
  return changes
end

function posting_changes.note(slots_by_term, term, slot)
  local slots = slots_by_term[term]
  if not slots then
    slots_by_term[term] = { slot }
  elseif slots[#slots] ~= slot then
    slots[#slots + 1] = slot
  end
end

-- A list longer than this becomes a bitmap. Text has far more terms a row than tags, so it waits longer.
local function longest_list(position)
  local share = partition.kinds[position] == "text" and 192 or 512
  return math.max(partition.leaf_size / 4, partition.state.slots / share)
end

local function packed(slots)
  if not slots[2] then
    return slots[1] and pack("<I4", slots[1]) or ""
  end
  local pieces = {}
  for i = 1, #slots do
    pieces[i] = pack("<I4", slots[i])
  end
  return table.concat(pieces)
end

-- Takes slots out of the pieces, filling each gap from the end. Returns which pieces changed.
local function remove_slots(pieces, removed)
  local changed = {}
  for _, slot in ipairs(removed) do
    for number = #pieces, 1, -1 do
      local at = postings.find_slot(pieces[number], slot)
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

-- Each of these returns the term's new head, or false when no row has the term any more.

local function change_list(index, term, head, removed, added)
  local chunks, tail = postings.chunk_count(postings.count(head)), head and sub(head, 5) or ""
  if removed[1] and head then
    local pieces = postings.pieces(index, term, head)
    if not pieces then
      return head -- left as it is, so that readers go on noticing the loss
    end
    for number in pairs(remove_slots(pieces, removed)) do
      if number < #pieces then
        redis.call("HSET", index.chunks, postings.chunk_field(number, term), pieces[number])
      end
    end
    drop_chunks(index, term, math.max(#pieces, 1), chunks)
    chunks, tail = math.max(#pieces - 1, 0), pieces[#pieces] or ""
  end
  local more = packed(added)
  tail = tail .. (sub(more, 1, 4) == sub(tail, -4) and sub(more, 5) or more)
  while #tail > CHUNK_BYTES do
    chunks = chunks + 1
    redis.call("HSET", index.chunks, postings.chunk_field(chunks, term), sub(tail, 1, CHUNK_BYTES))
    tail = sub(tail, CHUNK_BYTES + 1)
  end
  return tail ~= "" and pack("<I4", chunks * postings.CHUNK + #tail / 4) .. tail
end

local function change_bitmap(index, term, head, removed, added)
  local key, count = index.bits .. term, postings.count(head)
  local width = redis.call("STRLEN", key)
  if width == 0 then
    return head -- left as it is, so that readers go on noticing the loss
  elseif width < partition.state.width then
    bitmap.widen(key)
  end
  for _, was in ipairs(removed[1] and bitmap.write(key, removed, "0") or NOTHING) do
    count = count - was
  end
  for _, was in ipairs(added[1] and bitmap.write(key, added, "1") or NOTHING) do
    count = count + 1 - was
  end
  if count == 0 then
    redis.call("DEL", key)
  end
  return count > 0 and pack("<I4", count)
end

local function to_bitmap(index, term, head)
  local failure, slots = script.attempt(rows.slots, postings.set(index, term, head))
  if failure then
    return head
  end
  bitmap.write(bitmap.widen(index.bits .. term), slots, "1")
  drop_chunks(index, term, 1, postings.chunk_count(#slots))
  return sub(head, 1, 4)
end

local function to_list(index, term, head)
  local key = index.bits .. term
  local slots = bitmap.slots(key, 0, postings.count(head))
  if #slots ~= postings.count(head) then
    return head
  end
  redis.call("DEL", key)
  return change_list(index, term, false, NOTHING, slots)
end

local function change(index, term, head, removed, added, longest)
  -- A change of form waits for an addition to a list or a removal from a bitmap, and for spare time.
  if postings.is_bitmap(head) then
    head = change_bitmap(index, term, head, removed, added)
    if head and not added[1] and postings.count(head) < longest / 4 and script.has_time() then
      return to_list(index, term, head)
    end
  else
    head = change_list(index, term, head, removed, added)
    if head and added[1] and postings.count(head) > longest and script.has_time() then
      return to_bitmap(index, term, head)
    end
  end
  return head
end

local function apply(position, changes)
  local index, added, removed = changes.index, changes.added, changes.removed
  local terms = {}
  for term in pairs(added) do
    terms[#terms + 1] = term
  end
  for term in pairs(removed) do
    terms[#terms + 1] = not added[term] and term or nil
  end
  local heads = script.call("HMGET", index.heads, terms)
  script.reserve(0.25)
  local kept, emptied, longest = {}, {}, longest_list(position)
  for i, term in ipairs(terms) do
    local head = change(index, term, heads[i], removed[term] or NOTHING, added[term] or NOTHING, longest)
    if head then
      local size = #kept
      kept[size + 1], kept[size + 2] = term, head
    else
      emptied[#emptied + 1] = term
    end
  end
  script.call("HSET", index.heads, kept)
  script.call("HDEL", index.heads, emptied)
  local count = redis.call("HLEN", index.heads)
  partition.state[index.counter] = count > 0 and count or nil
end

function posting_changes.flush()
  for position, changes in pairs(staged) do
    apply(position, changes)
  end
  staged = {}
end

return posting_changes
