"""Kept for pickles of format 1."""
