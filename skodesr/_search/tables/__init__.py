"""The search for the formula behind a table."""
