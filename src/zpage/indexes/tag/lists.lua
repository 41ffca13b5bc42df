-- The rarer changes to a posting (see heads.lua): to a list with chunks, and between a list and a bitmap.
--
-- Each returns the term's new head.

local partition = require("rows.partition")
local postings = require("indexes.tag.postings")
local script = require("rows.script")

local pack, sub = struct.pack, string.sub

local lists = {}

local CHUNK_BYTES = 4 * postings.CHUNK

-- For a posting that has lost a key. Its count is about to be wrong too, so every reader has to fail.
function lists.lost(key)
  return key .. string.rep(" ", (2 - #key) % 4)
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

function lists.remove(position, term, head, removed)
  local index = postings.open(position)
  local pieces = postings.pieces(index, term, head)
  if not pieces then
    return lists.lost(index.chunks)
  end
  for number in pairs(remove_rows(pieces, removed)) do
    if number < #pieces then
      redis.call("HSET", index.chunks, postings.chunk_field(number, term), pieces[number])
    end
  end
  drop_chunks(index, term, math.max(#pieces, 1), postings.chunk_count(head))
  return list_head(#pieces - 1, pieces[#pieces] or "")
end

local function append(index, term, head, more)
  local chunks, tail = postings.chunk_count(head), postings.tail(head) .. more
  while #tail > CHUNK_BYTES do
    chunks = chunks + 1
    redis.call("HSET", index.chunks, postings.chunk_field(chunks, term), sub(tail, 1, CHUNK_BYTES))
    tail = sub(tail, CHUNK_BYTES + 1)
  end
  return list_head(chunks, tail)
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

-- Adds packed rows to a list, and makes it a bitmap if it is then longer than `longest`.
function lists.grow(position, term, head, more, longest)
  local index = postings.open(position)
  head = append(index, term, head, more)
  return postings.count(head) > longest and script.has_time() and to_bitmap(index, term, head) or head
end

function lists.from_bitmap(position, term, head)
  local index = postings.open(position)
  local key = index.bits .. term
  local rows = require("rows.bitmap").rows(key, 0, postings.count(head))
  if #rows ~= postings.count(head) then
    return head
  end
  redis.call("DEL", key)
  return append(index, term, "", require("rows.packing").pack(rows))
end

-- Removes the heads of terms that no row has any more.
function lists.forget(position, terms)
  local sizes = partition.state.sizes
  script.call("HDEL", partition.index_base(position) .. "heads", terms)
  sizes[position] = sizes[position] - #terms
  if partition.columns[position] then
    require("indexes.tag.codes").release(position, terms)
  end
end

return lists
