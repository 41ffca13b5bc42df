return require("indexes.segments.write")
