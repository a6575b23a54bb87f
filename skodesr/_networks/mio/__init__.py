"""The network of the MIO paper, and its training data."""
