#!lua
-- One step of building compound indexes. An entry that has the parts of their fields already is joined to them here,
-- so that no record has to be read, which makes the build three times as quick. Like any build, it stops short of
-- maxmemory.
--
-- Keys, arguments and result: those of sweep.lua for "behind". It returns the ids of the entries that lack more.
-- Failure: {"full"}.

local changes = require("indexes.changes")
local entries = require("rows.entries")
local partition = require("rows.partition")
local rowset = require("rows.rowset")
local script = require("rows.script")
local walk = require("rows.walk")

local kinds, covers = partition.kinds, partition.covers

-- The entry with a place for every index, or nil if it needs a part, or a digest of more fields.
local function joined(entry)
  local longer = { unpack(entry) }
  for position = #entry + 1, #kinds do
    if kinds[position] and kinds[position] ~= "compound" then
      return nil
    end
    longer[position] = false
    script.spend(4)
  end
  return covers[#entry] == covers[#kinds] and longer or nil
end

if not require("rows.headroom")(0.05) then
  return { "full" }
end
return partition.run(function(request)
  local behind, seen = {}, 0
  local from = walk(rowset.everything(), request.from, function(row, entry)
    seen = seen + 1
    if #entry < #kinds then
      local longer = joined(entry)
      if longer then
        changes.replace(row, longer)
      else
        behind[#behind + 1] = entry[entries.ID]
      end
    end
  end)
  changes.flush()
  return { from, seen, behind }
end)
