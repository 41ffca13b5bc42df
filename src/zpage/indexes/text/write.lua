-- Writing a text index, whose postings are kept as a tag index keeps its own.

local tags = require("indexes.tag.write")

local write = { expect = tags.expect, finish = tags.finish }

function write.write(position, changes)
  for i = 1, #changes.rows do
    tags.queue(position, changes, i)
  end
end

return write
