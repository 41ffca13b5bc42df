-- Tests one row against a tag index's plan node.

return { terms = require("rows.parts").has_any }
