"""Turning what users pass into checked arrays."""
