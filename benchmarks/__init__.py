"""Accuracy and speed of skodesr, and of its peers. Run from the repository root."""
