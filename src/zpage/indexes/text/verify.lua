-- Compares a text index with the entries. A text repeats terms, so the two sides' counts say nothing.

return function(position, cursor)
  return (require("indexes.tag.verify")(position, cursor))
end
