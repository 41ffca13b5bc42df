#!lua flags=no-writes
-- Whether a script that is routed by one key can see another.
--
-- KEYS[1]  the key to be routed by
-- ARGV[1]  a key that exists
--
-- Replies 1 or 0.

return redis.call("EXISTS", ARGV[1])
