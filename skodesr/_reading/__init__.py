"""Files as people keep them, into DataFrames."""
