-- Reading postings: for each term (a tag, a unique value, a piece of text), the rows that have it.
--
--   heads      a hash from term to its head. The length, modulo 4, tells its three forms apart:
--                0   up to 63 slots, 4 bytes each
--                3   the number of chunks (3 bytes), then the last 1 to 63 slots
--                1   the count (5 bytes) of a term that has a bitmap
--   chunks     a hash from "n:term" to 63 earlier slots, so that an append never rewrites a long list
--   bits:term  a bitmap in place of the list, once the term is common

local entries = require("index.entries")
local partition = require("index.partition")
local rows = require("index.rows")
local script = require("index.script")

local postings = { CHUNK = 63 }

local SLOTS_AT_ONCE = 4000 -- a call takes and returns fewer than 8,000 values

local opened = {}

function postings.open(position)
  local index = opened[position]
  if not index then
    local base = partition.index_base(position)
    index = { heads = base .. "heads", chunks = base .. "chunks", bits = base .. "bits:" }
    if redis.call("HLEN", index.heads) ~= partition.state.sizes[position] then
      partition.damaged(index.heads)
    end
    opened[position] = index
  end
  return index
end

-- A long list's part is one string, which is stored apart from the entry and is quick to pass around: the byte
-- 255, which begins no long sort key, then MessagePack strings that each hold a MessagePack list of terms.
-- Returns those runs, or nil for any other part. An entry that 0.2.0 wrote has a plain list, however long.
function postings.runs(part)
  if type(part) == "string" and #part > entries.LONG_BYTES and string.byte(part) == 255 then
    return { select(2, cmsgpack.unpack(part)) } -- the first byte reads as a number
  end
end

-- The terms that an entry's part stands for.
function postings.terms(part)
  if type(part) == "table" then
    return part
  end
  local runs, terms = postings.runs(part), {}
  if not runs then
    return { part or entries.NO_TERM }
  end
  for _, run in ipairs(runs) do
    script.extend(terms, cmsgpack.unpack(run))
  end
  script.spend(0.3 * #terms)
  return terms
end

function postings.is_bitmap(head)
  return #head % 4 == 1
end

function postings.chunk_count(head)
  return #head % 4 == 3 and struct.unpack("<I3", head) or 0
end

function postings.tail(head)
  return #head % 4 == 3 and string.sub(head, 4) or head
end

function postings.count(head)
  if #head % 4 == 1 then
    return (struct.unpack("<I5", head))
  end
  return postings.chunk_count(head) * postings.CHUNK + (#head - #head % 4) / 4
end

function postings.chunk_field(number, term)
  return string.format("%d:", number) .. term
end

-- A listed term's packed slots, chunk by chunk with the head's last. Nil if a chunk is lost.
function postings.pieces(index, term, head)
  local fields = {}
  for number = 1, postings.chunk_count(head) do
    fields[number] = postings.chunk_field(number, term)
  end
  local pieces = script.call("HMGET", index.chunks, fields)
  for number = 1, #fields do
    if not pieces[number] then
      return nil
    end
  end
  pieces[#fields + 1] = postings.tail(head)
  script.spend(#pieces)
  return pieces
end

-- The same in one string.
function postings.packed(index, term, head)
  if #head % 4 == 0 then
    return head
  end
  local pieces = postings.pieces(index, term, head)
  return pieces and table.concat(pieces)
end

function postings.pack(slots)
  local pieces = {}
  for first = 1, #slots, SLOTS_AT_ONCE do
    local count = math.min(SLOTS_AT_ONCE, #slots - first + 1)
    pieces[#pieces + 1] = struct.pack("<" .. string.rep("I", count), unpack(slots, first, first + count - 1))
  end
  return table.concat(pieces)
end

-- Where a slot stands among packed ones, or nil.
function postings.find_slot(piece, slot)
  local wanted, at = struct.pack("<I4", slot), 0
  repeat
    at = string.find(piece, wanted, at + 1, true)
  until not at or at % 4 == 1
  return at
end

local function list(set)
  local packed = postings.packed(set.postings, set.term, set.head) or partition.damaged(set.postings.chunks)
  local slots
  for at = 1, #packed, 4 * SLOTS_AT_ONCE do
    local some = { struct.unpack("<" .. string.rep("I", math.min(SLOTS_AT_ONCE, (#packed - at + 1) / 4)), packed, at) }
    some[#some] = nil -- unpack adds the position where it stopped
    slots = slots and script.extend(slots, some) or some
  end
  script.spend(0.1 * #slots)
  return slots
end

-- A bitmap is padded when it is written and there is time, so one that has not been lately is short.
local function paint(set)
  local key = set.postings.bits .. set.term
  local width = redis.call("STRLEN", key)
  if width == 0 then
    partition.damaged(key)
  elseif width < partition.state.width then
    local bitmap = require("index.bitmap")
    return bitmap.widen(bitmap.copy(key))
  end
  return key
end

function postings.set(index, term, head)
  if not head then
    return rows.of({})
  end
  local set = { count = postings.count(head), postings = index, term = term, head = head, key = false }
  if postings.is_bitmap(head) then
    set.paint = paint
  else
    set.list = list
  end
  return set
end

-- One set of rows for each term.
function postings.sets(position, terms)
  local index = postings.open(position)
  local sets = script.call("HMGET", index.heads, terms)
  for i = 1, #terms do
    sets[i] = postings.set(index, terms[i], sets[i])
  end
  script.spend(2 * #terms)
  return sets
end

return postings
