#!lua
-- Repairs rows for a build or a sync. Those can add any amount, so it stops short of maxmemory: other programs
-- need room to write.
--
-- Keys, arguments and result: see repair/rewrite.lua. Failure: {"full"}.

if not require("rows.headroom")(0.05) then
  return { "full" }
end
return require("rows.partition").run(require("repair.rewrite"))
