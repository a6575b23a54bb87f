"""The one expression type, its compiled evaluation, and its SymPy form."""
