#!lua
-- Stores and changes records. A full server refuses it.
--
-- Keys, arguments and reply: see operations.lua.

return require("write.announced")
