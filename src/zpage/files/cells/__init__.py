"""How values are written in cells. A spelling is one way to write one type, such as 1.234,5 for a float."""
