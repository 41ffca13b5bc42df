-- Returns digest(values, count, places): 32 bits of a hash over the texts of the first `count` digested fields.
-- `values` are in the order of partition.digested, unless `places` says where they are.
--
-- Of the id, only its presence counts, so that a client can work a digest out before the id is chosen
-- (records/batches.py).

local pieces, concat, sha1, sub, tonumber = { "", "", "", "" }, table.concat, redis.sha1hex, string.sub, tonumber

return function(values, count, places)
  pieces[1] = values[places and places[1] or 1] and "" or "\254"
  for i = 2, count do
    pieces[i] = values[places and places[i] or i] or "\254"
  end
  return tonumber(sub(sha1(concat(pieces, "\255", 1, count)), 1, 8), 16)
end
