return require("indexes.segments.verify")
