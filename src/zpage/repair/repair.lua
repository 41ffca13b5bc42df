#!lua flags=allow-oom
-- Repairs the stale entries that a query, a delete or an expire has met, even on a full server.
--
-- Keys, arguments and result: see repair/rewrite.lua.

return require("rows.partition").run(require("repair.rewrite"))
