"""The network of the Graph-Eq paper, and its training data."""
