#!lua flags=allow-oom
-- Mends the rows that stand in the way of a query, a delete or an expire, even on a full server.
--
-- Keys, arguments and result: see index/mending.lua.

return require("index.partition").run(require("index.mending"))
