#!lua flags=allow-oom
-- Deletes records and sets their lifetimes, which must work on a full server too.
--
-- Keys, arguments and reply: see operations.lua.

return require("write.announced")
