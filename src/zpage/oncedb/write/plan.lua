-- Collects the commands of one write, and runs them only if none would fail: a script is never rolled back.

local plan = {}

local commands, refusal = {}, nil

-- Adds a command whose key must be missing or of this type.
function plan.add(key_type, name, key, ...)
    if not redis.acl_check_cmd(name, key, ...) then
        refusal = refusal or "NOPERM This user may not run " .. name .. " on " .. key .. ". Widen the user's ACL."
    else
        local found = redis.call("TYPE", key).ok
        if found ~= key_type and found ~= "none" then
            refusal = refusal or "WRONGTYPE " .. key .. " holds a " .. found .. ", not a " .. key_type .. ". Rename it."
        end
    end
    commands[#commands + 1] = { name, key, ... }
end

-- The reply for the client.
function plan.apply()
    if refusal then
        return redis.error_reply(refusal)
    end
    for _, command in ipairs(commands) do
        redis.call(unpack(command))
    end
    return redis.status_reply("OK")
end

return plan
