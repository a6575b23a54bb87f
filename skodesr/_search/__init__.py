"""Forms: their building blocks, edits and price, and the searches over them."""
