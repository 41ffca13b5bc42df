-- Compares an ordered index with the entries: first the sizes of its keys, then where each row stands.

local bitmap = require("rows.bitmap")
local entries = require("rows.entries")
local order = require("indexes.order.members")
local partition = require("rows.partition")
local rowset = require("rows.rowset")
local script = require("rows.script")
local slices = require("indexes.order.slices")
local walk = require("rows.walk")

local assert = partition.assert

local function assert_within(key, whole)
  assert(bitmap.count(bitmap.combine("AND", { key, whole })) == bitmap.count(key), key)
end

local function verify_sizes(index)
  assert(redis.call("ZCARD", index.fences) == index.leaves - 1, index.fences)
  assert(bitmap.count(index.present) == index.count, index.present)
  assert_within(index.present, rowset.key(rowset.everything()))
  for _, slice in ipairs(slices.keys(index)) do
    assert_within(slice, index.present)
  end
end

local function verify_row(index, row, entry)
  local key = entries.part(entry, row, index.position)
  assert(redis.call("GETBIT", index.present, row) == (key and 1 or 0), index.present)
  local form = partition.columns[index.position]
  if form and key ~= nil then
    require("rows.columns").assert(index.position, row, require("indexes.order.cells")(form, key))
  end
  if key then
    local member = (index.position == entries.ID and "" or key) .. order.ending(entry[entries.ID], row)
    assert(redis.call("ZSCORE", index.members, member) == "0", index.members)
    local leaf = slices.leaf(index, member)
    for bit, slice in ipairs(slices.keys(index)) do
      assert(redis.call("GETBIT", slice, row) == math.floor(leaf / 2 ^ (bit - 1)) % 2, slice)
    end
    script.spend(5 + #index.slices)
  end
end

return function(position, from)
  local index = order.open(position)
  if not from then
    if index.count > 0 then
      verify_sizes(index)
    end
    -- An empty expiry index needs no walk: the check of the records has compared every TTL already.
    return (index.count > 0 or position ~= entries.EXPIRY) and 0
  end
  return walk(rowset.everything(), from, function(row, entry)
    verify_row(index, row, entry)
  end)
end
