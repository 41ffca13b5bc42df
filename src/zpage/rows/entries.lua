-- Entries: what each row has put into the indexes, so that it can be taken out again after its
-- hash has expired or been changed by another program.
--
-- An entry is a run of MessagePack values, with one part at each index's position: a sort key, a list of
-- them, or false for no value. It lacks the part of a new index until the build has reached its row. A long part is
-- stored separately, with `true` in its place, so that sorting by price never loads an article's body.

local partition = require("rows.partition")
local script = require("rows.script")

local pack, decode, decode_first = struct.pack, cmsgpack.unpack, cmsgpack.unpack_limit

local entries = {
  DIGEST = 1,
  ID = 2,
  EXPIRY = 3,
  NO_TERM = "", -- the term of the rows that have no value
  LONG_BYTES = 160,
  key = partition.key("entries"),
}

local LONG_BYTES = entries.LONG_BYTES

local loaded, kept_packed = {}, {}

local function long_key(position)
  return partition.index_base(position) .. "long"
end

-- The entries of these rows still packed, which is quicker when only a part or two is needed.
function entries.packed(rows)
  local fields = { unpack(rows) } -- sized at once, not by doubling
  local known = 0
  while kept_packed[rows[known + 1]] do
    known = known + 1
    fields[known] = kept_packed[rows[known]]
  end
  if known == #rows then
    return fields
  end
  for i = 1, #rows do
    fields[i] = pack("<I4", rows[i])
  end
  local stored = script.call("HMGET", entries.key, fields)
  for i = 1, #rows do
    if not stored[i] then
      partition.damaged(entries.key)
    end
  end
  script.spend(0.8 * #rows)
  return stored
end

-- Spares `packed` and `get` from reading a row's entry again.
function entries.keep(row, packed)
  kept_packed[row] = packed
end

-- Returns a table from row to entry that covers at least these rows.
function entries.load(rows)
  local missing = {}
  for i = 1, #rows do
    missing[#missing + 1] = not loaded[rows[i]] and rows[i] or nil
  end
  for i, stored in ipairs(entries.packed(missing)) do
    loaded[missing[i]] = { decode(stored) }
  end
  script.spend(0.7 * #missing)
  return loaded
end

function entries.get(row)
  if not loaded[row] then
    local stored = kept_packed[row] or redis.call("HGET", entries.key, pack("<I4", row))
    partition.assert(stored, entries.key)
    loaded[row] = { decode(stored) }
    script.spend(2 + #stored / 100)
  end
  return loaded[row]
end

local function long_part(row, position)
  local part = redis.call("HGET", long_key(position), pack("<I4", row)) or partition.damaged(long_key(position))
  script.spend(2 + #part / 400)
  return part
end

-- A long part is read once, and then kept in the entry's table at minus its position.
function entries.part(entry, row, position)
  local part = entry[position]
  if part ~= true then
    return part
  end
  entry[-position] = entry[-position] or long_part(row, position)
  return entry[-position]
end

-- The same from an entry as it is stored, decoding no further than that part.
function entries.packed_part(packed, row, position)
  local part = select(position + 1, decode_first(packed, position))
  return part == true and long_part(row, position) or part
end

-- Tests rows one by one. Returns those for which `test(node, entry, row)` holds, and how many it looked at.
-- `when_late` says what to do at the end of the script's budget: "give up", "stop", or nil to go on.
function entries.sift(rows, test, node, when_late)
  local packed, kept = entries.packed(rows), {}
  script.spend(0.7 * #rows)
  for i = 1, #rows do
    if test(node, { decode(packed[i]) }, rows[i]) then
      kept[#kept + 1] = rows[i]
    end
    if when_late and i < #rows and not script.has_time() then
      return when_late == "stop" and kept or script.fail("too_long"), i
    end
  end
  return kept, #rows
end

-- Stores the long parts of `new` separately, and deletes those no longer needed. Returns whether it stored any.
local function put_long_parts(field, old, new, may_be_long)
  local has_moved = false
  for position = entries.EXPIRY + 1, #partition.kinds do
    local part = new and new[position]
    if may_be_long and type(part) == "string" and #part > LONG_BYTES then
      redis.call("HSET", long_key(position), field, part)
      new[position], has_moved = true, true
    elseif old and old[position] == true and part ~= true then
      redis.call("HDEL", long_key(position), field)
    end
  end
  return has_moved
end

-- Stores each row's new entry, or deletes the old one where `news` has nil. It may change the tables in `news`.
function entries.write(rows, olds, news)
  local kept, size, unwanted, encode = {}, 0, {}, cmsgpack.pack
  for i = 1, #rows do
    local field, old, new = pack("<I4", rows[i]), olds[i], news[i]
    local packed = new and encode(unpack(new))
    local may_be_long = new and #packed > LONG_BYTES
    if old or may_be_long then
      packed = put_long_parts(field, old, new, may_be_long) and encode(unpack(new)) or packed
      loaded[rows[i]], kept_packed[rows[i]] = new, nil
    end
    if new then
      size = size + 2
      kept[size - 1], kept[size] = field, packed
    else
      unwanted[#unwanted + 1] = field
    end
  end
  script.call("HSET", entries.key, kept, size)
  if unwanted[1] then
    script.call("HDEL", entries.key, unwanted)
  end
end

return entries
