-- Reading postings: for each term, which is a value's key, the rows that have it.
--
--   heads      a hash from term to its head. A head's length, modulo 4, tells its forms apart:
--                0   up to 63 rows, 4 bytes each
--                3   the number of chunks (3 bytes), then the last 1 to 63 rows
--                1   the count (5 bytes) of a term that has a bitmap
--                2   the name of a lost key, and spaces. A write has had to leave the posting as it was.
--   chunks     a hash from "n:term" to 63 earlier rows, so that an append never rewrites a long list
--   bits:term  a bitmap in place of the list, once the term is common

local partition = require("rows.partition")
local script = require("rows.script")

local postings = { CHUNK = 63 }

local opened = {}

function postings.open(position)
  local index = opened[position]
  if not index then
    local base = partition.index_base(position)
    index = { base = base, heads = base .. "heads", chunks = base .. "chunks", bits = base .. "bits:" }
    if redis.call("HLEN", index.heads) ~= partition.state.sizes[position] then
      partition.damaged(index.heads)
    end
    opened[position] = index
  end
  return index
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
  elseif #head % 4 == 2 then
    partition.damaged(string.match(head, "^(.-) *$"))
  end
  return postings.chunk_count(head) * postings.CHUNK + (#head - #head % 4) / 4
end

function postings.chunk_field(number, term)
  return string.format("%d:", number) .. term
end

-- The packed rows of a posting that is a list: each chunk, then the rows in the head. Nil if a chunk is lost.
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

-- Returns those pieces as one string.
function postings.packed(index, term, head)
  if #head % 4 == 0 then
    return head
  end
  local pieces = #head % 4 == 3 and postings.pieces(index, term, head)
  return pieces and table.concat(pieces)
end

-- The byte at which a row starts in a string of packed rows, or nil.
function postings.find_row(piece, row)
  local wanted, at = struct.pack("<I4", row), 0
  repeat
    at = string.find(piece, wanted, at + 1, true)
  until not at or at % 4 == 1
  return at
end

local function pack(set)
  return postings.packed(set.postings, set.term, set.head) or partition.damaged(set.postings.chunks)
end

local function list(set)
  return require("rows.packing").unpack(pack(set))
end

-- A posting's bitmap is padded only when it is written, so it may be too short. A padded copy is used then.
local function to_bitmap(set)
  local key = set.postings.bits .. set.term
  local width = redis.call("STRLEN", key)
  if width == 0 then
    partition.damaged(key)
  elseif width < partition.state.width then
    local bitmap = require("rows.bitmap")
    return bitmap.widen(bitmap.copy(key))
  end
  return key
end

function postings.set(index, term, head)
  if not head then
    return require("rows.rowset").of({})
  end
  local set = { count = postings.count(head), postings = index, term = term, head = head, key = false }
  if postings.is_bitmap(head) then
    set.to_bitmap = to_bitmap
  else
    set.list, set.pack = list, pack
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
