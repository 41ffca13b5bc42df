-- Finds the rows for a tag index's plan node, Terms.

local partition = require("rows.partition")
local postings = require("indexes.tag.postings")
local script = require("rows.script")

local find = {}

function find.terms(node)
  script.afford(3 * #node.keys)
  local sets = postings.sets(node.position, node.keys)
  local set = sets[2] and require("rows.algebra").unite_in_time(sets) or sets[1]
  return partition.state.backlog and require("indexes.tag.backlog").correct(set, node) or set
end

-- Returns the set of rows that have this key in a unique index.
function find.holders(position, key)
  local keys = { key }
  local set = postings.sets(position, keys)[1]
  if partition.state.backlog then
    return require("indexes.tag.backlog").correct(set, { position = position, keys = keys })
  end
  return set
end

return find
