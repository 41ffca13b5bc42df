-- Finds the rows for a text index's plan nodes: Contains, Word and Same.

local script = require("rows.script")

local find = {}

function find.contains(node)
  script.spend(5 + 0.5 * #node.needle)
  return require("indexes.text.text").contains(node)
end

function find.word(node)
  return require("indexes.text.text").word(node)
end

function find.same(node)
  return require("indexes.order.find").among({ position = node.source, keys = { node.needle } }), node
end

return find
