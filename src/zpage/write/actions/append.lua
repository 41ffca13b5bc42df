-- Adds a batch of new records at the end of the partition, from what write/appending.py has prepared.
--
-- Fields:
--   revision        what the client knows the partition as of
--   ids, endings    each row's id key, which rise, and its member in the id's index
--   names, values   the fields to write, the id first, and a column for each
--   entries         each row's field in the hash of entries, and its entry, in turn
--   live            the rows' stretch of that bitmap (see indexes/order/append.lua)
--   ordered         by position, what indexes/order/append.lua takes
--   parts           by position, a column of parts for each of the other indexes
--
-- Result: {the new revision, the splits of leaves}, or false if it has changed nothing and the batch is for store.lua.

local append_order = require("indexes.order.append")
local changes = require("indexes.changes")
local entries = require("rows.entries")
local ids = require("storage.ids")
local partition = require("rows.partition")
local records = require("storage.records")
local script = require("rows.script")

local function is_any_taken(position, parts)
  local keys = {}
  for i = 1, #parts do
    keys[#keys + 1] = parts[i] or nil
  end
  for _, head in ipairs(script.call("HMGET", require("indexes.tag.postings").open(position).heads, keys)) do
    if head then
      return true
    end
  end
end

local function suits(batch, keys)
  local state = partition.state
  if state.revision ~= batch.revision or state.backlog or not ids.is_newest(batch.ids[1]) then
    return false
  end
  for position, its_state in pairs(partition.unique or {}) do
    if its_state ~= "ready" or partition.kinds[position] ~= "tag" or is_any_taken(position, batch.parts[position]) then
      return false
    end
  end
  return not changes.is_growing(#keys) and redis.call("EXISTS", unpack(keys)) == 0
end

return function(batch)
  local texts, prefix, count = batch.values[1], partition.prefix, #batch.ids
  local keys, rows, first = { unpack(texts) }, { unpack(texts) }, partition.state.extent
  for at = 1, count do
    keys[at], rows[at] = prefix .. texts[at], first + at - 1
  end
  if not suits(batch, keys) then
    return false
  end
  changes.extend(count)
  for at = 1, count do
    records.write(keys[at], batch.names, batch.values, at)
  end
  script.call("HSET", entries.key, batch.entries)
  append_order.set_bits(partition.key("live"), first, batch.live)

  local splits, others = {}, {}
  for position = entries.ID, #partition.kinds do
    if batch.ordered[position] then
      append_order.write(position, first, count, batch.ordered[position], splits)
    else
      others[position] = partition.kinds[position] and position ~= entries.EXPIRY
    end
  end
  local new = setmetatable({}, {
    __index = function(_, at)
      return { cmsgpack.unpack(batch.entries[2 * at]) }
    end,
  })
  rows.endings, batch.parts[entries.ID] = batch.endings, batch.ids
  local all = { rows = rows, ids = batch.ids, old = {}, new = new, newest = batch.ids, columns = batch.parts }
  require("indexes.batch")(others, all)
  partition.state.last_id = texts[count]
  changes.record(rows, batch.ids)
  return { partition.state.revision, splits }, count
end
