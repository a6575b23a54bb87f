"""MIORegressor."""
