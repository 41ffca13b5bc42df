#!lua
-- Mends rows for a build or a sync. Those can add any amount, so a full server refuses this script.
--
-- Keys, arguments and result: see repair/rewrite.lua.

return require("rows.partition").run(require("repair.rewrite"))
