#!lua flags=allow-oom
-- Makes the server report a key, so that a tracker which reads that report has read all the earlier ones.
--
-- KEYS[1]  the key, which is gone again when the script ends

pcall(redis.set_repl, redis.REPL_NONE)
redis.call("SET", KEYS[1], "")
return redis.call("DEL", KEYS[1])
