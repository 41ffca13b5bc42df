-- Finds the rows for a tag index's plan node, Terms.

local partition = require("rows.partition")
local postings = require("indexes.tag.postings")
local script = require("rows.script")

local find = {}

function find.terms(node)
  script.afford(3 * #node.keys)
  local sets = postings.sets(node.position, node.keys)
  local set = sets[2] and require("rows.algebra").unite_in_time(sets) or sets[1]
  return partition.state.backlog and require("indexes.tag.unsettled").correct(set, node) or set
end

-- For a unique index: the rows that have this key.
function find.holders(position, key)
  return postings.sets(position, { key })[1]
end

return find
