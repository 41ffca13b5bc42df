#!lua flags=no-writes,allow-stale
-- Answers a command that the front could not accept, so that the error keeps its place among the replies.
--
-- KEYS     none
-- ARGV[1]  the message
-- Reply    that error

return redis.error_reply("ERR " .. ARGV[1])
