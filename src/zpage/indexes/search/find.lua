-- The client finds a search's matches (see query/search), so all that a script can do is test each row.

local rowset = require("rows.rowset")

local find = {}

function find.matching(node)
  return rowset.everything(), node
end

return find
