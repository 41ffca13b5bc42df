#!lua
-- Mends rows for a build or a sync. Those can add any amount, so a full server refuses this script.
--
-- Keys, arguments and result: see index/mending.lua.

return require("index.partition").run(require("index.mending"))
