#!lua flags=no-writes
-- Finds out whether a build could add this much to the server without being stopped.
--
-- KEYS[1]: any key of the server. ARGV[1]: the bytes.
--
-- Replies with how many bytes are lacking, or 0.

local _, lacking = require("rows.headroom")(0.05, tonumber(ARGV[1]))
return lacking
