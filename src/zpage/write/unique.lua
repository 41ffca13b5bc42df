-- Fails with {"duplicate", position, the owner's id or false} unless a record may take a unique value.
-- Fails with {"building"} if the index cannot tell yet: a record that it has not reached may have the value.

local changes = require("indexes.changes")
local entries = require("rows.entries")
local lookup = require("write.lookup")
local partition = require("rows.partition")
local records = require("storage.records")
local rowset = require("rows.rowset")
local script = require("rows.script")

-- The values that this script has given out, which the index may not show yet.
local claimed = {}

local function holder_of(position, key, own_row)
  local holders = partition.kinds[position] == "compound"
      and require("indexes.compound.members").holders(position, key, "1")
    or rowset.rows(require("indexes.tag.find").holders(position, key))
  for _, row in ipairs(holders) do
    if row == own_row then
      return nil
    end
  end
  if not holders[1] and partition.unique[position] == "building" then
    script.fail("building")
  end
  return holders[1]
end

local function expect_free(position, key, own_row, is_scoped)
  local row = holder_of(position, key, own_row)
  if not row then
    return
  end
  local holder = entries.get(row)
  local id = holder[entries.ID]
  if changes.is_staged(id) or lookup.is_reclaimed(row) then
    changes.flush()
    return expect_free(position, key, own_row, is_scoped)
  elseif not records.is_true(holder) then
    script.fail("drifted", id)
  end
  script.fail("duplicate", position, not is_scoped and id) -- under a scope, the owner may be a secret
end

return function(position, key, own_row, is_scoped)
  local name = position .. ":" .. key
  if claimed[name] then
    changes.flush()
  end
  claimed[name] = true
  expect_free(position, key, own_row, is_scoped)
end
