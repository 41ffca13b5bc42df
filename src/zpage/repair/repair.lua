#!lua flags=allow-oom
-- Repairs the rows that stand in the way of a query, a delete or an expire, even on a full server.
--
-- Keys, arguments and result: see repair/rewrite.lua.

return require("rows.partition").run(require("repair.rewrite"))
