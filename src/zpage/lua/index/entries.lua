-- Forward entries: what each row has put into the indexes, so that it can be taken out again after its
-- hash has expired or been changed by another program.
--
-- An entry is a run of MessagePack values, with one part at each index's position: a sort key, a list of
-- them, or false for no value. It is shorter than the layout until a new index has reached its row. A long part is
-- stored apart and stands as `true`, so that sorting by price never loads an article's body.

local partition = require("index.partition")
local script = require("index.script")

local pack, decode = struct.pack, cmsgpack.unpack

local entries = { DIGEST = 1, ID = 2, EXPIRY = 3, key = partition.key("entries") }

local LONG_BYTES = 160

local loaded = {}
local unsaved, unwanted = {}, {}

local function long_key(position)
  return partition.index_base(position) .. "long"
end

-- Returns a table from slot to entry that covers at least these slots.
function entries.load(slots)
  local missing, fields, count = { unpack(slots) }, { unpack(slots) }, 0 -- sized at once, not by doubling
  for i = 1, #slots do
    local slot = slots[i]
    if not loaded[slot] then
      count = count + 1
      missing[count], fields[count] = slot, pack("<I4", slot)
    end
  end
  local stored = script.call("HMGET", entries.key, fields, count)
  for i = 1, count do
    loaded[missing[i]] = { decode(stored[i] or partition.damaged(entries.key)) }
  end
  script.spend(1.5 * count)
  return loaded
end

function entries.get(slot)
  return loaded[slot] or entries.load({ slot })[slot]
end

function entries.part(entry, slot, position)
  local part = entry[position]
  if part == true then
    part = redis.call("HGET", long_key(position), pack("<I4", slot)) or partition.damaged(long_key(position))
    script.spend(2 + #part / 400)
  end
  return part
end

-- Returns whether it has moved any out of `new`.
local function put_long_parts(field, old, new)
  local has_moved = false
  for position = entries.EXPIRY + 1, #partition.kinds do
    local part = new and new[position]
    if type(part) == "string" and #part > LONG_BYTES then
      redis.call("HSET", long_key(position), field, part)
      new[position], has_moved = true, true
    elseif old and old[position] == true and part ~= true then
      redis.call("HDEL", long_key(position), field)
    end
  end
  return has_moved
end

-- Stages a row's new entry, which it takes over; nil removes it. Long parts are written at once.
function entries.put(slot, old, new)
  local field, packed = pack("<I4", slot), new and cmsgpack.pack(unpack(new))
  if old or #packed > LONG_BYTES then
    packed = put_long_parts(field, old, new) and cmsgpack.pack(unpack(new)) or packed
  end
  loaded[slot] = new
  if new then
    local size = #unsaved
    unsaved[size + 1], unsaved[size + 2] = field, packed
  else
    unwanted[#unwanted + 1] = field
  end
end

function entries.flush()
  script.call("HSET", entries.key, unsaved)
  script.call("HDEL", entries.key, unwanted)
  unsaved, unwanted = {}, {}
end

return entries
