"""The two papers' networks, their shared layers, and weight files."""
