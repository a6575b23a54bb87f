"""The two estimators, and what they report."""
